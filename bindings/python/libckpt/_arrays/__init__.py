"""The arrays of each framework, to and from the dicts of C. No framework is imported until used."""

from .adapter import Adapter, TensorBlock
from .dicts import Volatile, add, mark_filled, read, wrap
from .locations import errors_at, place_in, prefix_error, subscript
from .lookup import adapter_named, adapter_of, is_dtensor
from .overlaps import overlaps_checked

__all__ = [
    "Adapter",
    "TensorBlock",
    "Volatile",
    "adapter_named",
    "adapter_of",
    "add",
    "errors_at",
    "is_dtensor",
    "mark_filled",
    "overlaps_checked",
    "place_in",
    "prefix_error",
    "read",
    "subscript",
    "wrap",
]
