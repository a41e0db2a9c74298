"""Asking C which entry of a training checkpoint in one file is the model."""

from collections.abc import Iterable

import numpy as np

from .._arrays import adapter_named
from .._native import Dict, Reader, Rules


def weights_of(reader: Reader, names: Iterable[str], rules: Rules) -> Reader:
    """The part of `reader` that a restore of these `names` would read."""
    with Dict() as targets:
        if reader.weights(targets, Rules()) is None:
            return reader
        empty = adapter_named("numpy").view(np.zeros(0), False)
        for name in names:
            targets.add(name, empty)
        return reader.weights(targets, rules) or reader
