"""The item that holds only what training changes in a module, and the checksums of the rest."""

from ..modules import Trainable
from .base import check_base, frozen_names
from .item import split, trainable

__all__ = ["Trainable", "check_base", "frozen_names", "split", "trainable"]
