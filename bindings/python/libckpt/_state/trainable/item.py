"""Marks a module of which a save holds only a part, and chooses that part."""

from __future__ import annotations

import json
from collections.abc import Mapping
from typing import Any

from ..._native.errors import unsupported
from ..modules import is_module, plain_parameters, unwrap
from . import base


class Trainable:
    """What trainable() returns. `is_module` accepts it, and `unwrap` gives its `module`."""

    def __init__(self, module: Any) -> None:
        self.module = unwrap(module)


def trainable(model: Any) -> Trainable:
    """An item that holds only the trainable parameters and the buffers of `model`."""
    if not is_module(model):
        raise unsupported(f"trainable() takes a torch or Paddle module, not {type(model).__name__}")
    return Trainable(model)


def stored_entries(item: Trainable, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Those of the module's `entries` that a save stores."""
    frozen = {".".join(path) for path, each in plain_parameters(item) if not each.requires_grad}
    return {name: value for name, value in entries.items() if name not in frozen}


def split(item: Trainable, entries: Mapping[str, Any]) -> tuple[dict[str, Any], dict[str, str]]:
    """The entries to store, and the metadata that describes the others."""
    stored = stored_entries(item, entries)
    record = {name: base.describe(each) for name, each in entries.items() if name not in stored}
    return stored, {base.KEY: json.dumps(record)}
