"""Finds the entries of a module that are one tensor under several names."""

import collections
from collections.abc import Hashable
from typing import Any

from ..modules import plain_parameters
from .models import Part


def tied_groups(part: Part) -> list[list[str]]:
    """The names of each tensor that has more than one, sorted."""
    parameters = {".".join(path): each for path, each in plain_parameters(part.module)}
    groups = collections.defaultdict(list)
    for name, tensor in sorted(part.entries.items()):
        groups[_place(tensor) or id(parameters.get(name, tensor))].append(name)
    return [names for names in groups.values() if len(names) > 1]


def _place(tensor: Any) -> Hashable:
    """None for a tensor that has no memory of its own, as one that is sharded over ranks."""
    try:
        address = tensor.untyped_storage().data_ptr()
    except (RuntimeError, ValueError):
        return None
    view = (tensor.storage_offset(), tensor.shape, tensor.stride(), tensor.dtype)
    return (tensor.device, address, view) if address else None
