"""The arrays of each framework, to and from the dicts of C. No framework is imported until used."""

from .adapter import Adapter, Part
from .dicts import Volatile, add, mark_filled, read, wrap
from .locations import locate, subscript
from .lookup import adapter_named, adapter_of, is_dtensor

__all__ = [
    "Adapter",
    "Part",
    "Volatile",
    "adapter_named",
    "adapter_of",
    "add",
    "is_dtensor",
    "locate",
    "mark_filled",
    "read",
    "subscript",
    "wrap",
]
