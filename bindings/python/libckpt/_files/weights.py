"""Asking C which entry of a training checkpoint in one file is the model."""

from collections.abc import Iterable

import numpy as np

from .. import _native
from .._arrays import adapter_named
from .._native import Dict, Reader, Rules
from .._state import nested, objects


def weights_of(reader: Reader, names: Iterable[str], rules: Rules) -> Reader:
    """The part of `reader` that a restore of these `names` would read."""
    with Dict() as targets:
        if reader.weights(targets, Rules()) is None:
            return reader
        empty = adapter_named("numpy").view(np.zeros(0), False)
        for name in names:
            targets.add(name, empty)
        return reader.weights(targets, rules) or reader


def default_entry(keys: Iterable[object]) -> str | None:
    """Of the `keys` of the dicts in a pickle, the one that a file of the plug-in would give."""
    names = [key for key in keys if isinstance(key, str) and key.isidentifier()]
    outline: dict[str, object] = {name: {name: np.zeros(0)} for name in names}
    outline[objects.table.KEY] = []  # C knows a file of the plug-in by this entry.
    options = _native.options()
    with nested.flatten(outline) as flat:
        reader = Reader.open_memory(flat.serialize(options), options)
    weights = weights_of(reader, (), Rules())
    return None if weights is reader else weights.contents.columns().names[0]
