"""The item that holds only what training changes in a module, and the checksums of the rest."""

from .base import check_base, frozen_names
from .item import Trainable, split, stored_entries, trainable

__all__ = ["Trainable", "check_base", "frozen_names", "split", "stored_entries", "trainable"]
