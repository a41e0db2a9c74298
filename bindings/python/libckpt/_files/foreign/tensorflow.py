"""Reading TensorFlow's checkpoints, name-based and object-based."""

import os
import re
from pathlib import Path
from typing import Any

import numpy as np

from . import entries
from .failures import import_framework

_OBJECT_GRAPH = "_CHECKPOINTABLE_OBJECT_GRAPH"
_VALUE_SUFFIX = "/.ATTRIBUTES/VARIABLE_VALUE"


def read(path: Path, item: str | None) -> entries.Views:
    """`path` is an index, or the one file of the oldest format. An item is a top-level scope."""
    tf = import_framework("tensorflow", path)
    reader = tf.train.load_checkpoint(os.path.abspath(path).removesuffix(".index"))
    dtypes = reader.get_variable_to_dtype_map()
    keys = {key.removesuffix(_VALUE_SUFFIX): key for key in sorted(dtypes) if key != _OBJECT_GRAPH}
    if item is not None:
        keys = entries.select_item(_by_scope(keys), item, path)

    def values(key: str) -> Any:
        opaque = dtypes[key] in (tf.string, tf.variant, tf.resource)
        return None if opaque else np.asarray(reader.get_tensor(key))

    return entries.views({name: values(key) for name, key in keys.items()}, path)


def read_latest(state: Path, item: str | None) -> entries.Views:
    """Reads the checkpoint that a folder's `checkpoint` file names."""
    folder = os.path.abspath(state.parent)
    tf = import_framework("tensorflow", state)
    latest = tf.train.get_checkpoint_state(folder, state.name).model_checkpoint_path
    # A Saver records an absolute path, which in a copied folder leads back to the original.
    return read(state.parent / os.path.basename(latest), item)


def latest_name(state: bytes) -> str:
    """The name of the checkpoint that read_latest() would read."""
    named = re.search(rb'^model_checkpoint_path: *"(.*)"', state, re.M)
    escaped = named[1] if named else b""
    return os.path.basename(os.fsdecode(escaped.decode("unicode_escape").encode("latin-1")))


def _by_scope(keys: dict[str, str]) -> dict[str, dict[str, str]]:
    scopes: dict[str, dict[str, str]] = {}
    for name, key in keys.items():
        scope, _, rest = name.partition("/")
        scopes.setdefault(scope, {})[rest or scope] = key
    return scopes
