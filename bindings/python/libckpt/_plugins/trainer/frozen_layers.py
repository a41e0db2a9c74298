"""Regroups the weights that Trainer has written, so that checkpoints can share the frozen ones."""

import itertools
from collections.abc import Collection
from pathlib import Path
from typing import Any

from ..._native import Columns, Dict
from ..._native import constants as c
from ..._run import written_items
from ..._state.frozen import Watcher, frozen_keys
from ..._state.module_state import ModuleState
from ..._state.parameters import Names
from ..._state.pretrained.layout import layout_of
from ..._state.pretrained.nodes import names_in

_ITEM = "model"


def take_model(model: Any, folder: Path, watcher: Watcher) -> dict[str, tuple[Dict, int]]:
    """Takes the weights out of `folder` as an item with its role, if any of them is frozen.

    The values are the file's, since a subclass may write others than the model has.
    """
    file = next((file for item, file in written_items.files_in(folder) if item == _ITEM), None)
    if file is None or not (frozen := _frozen_names(model, watcher)):
        return {}
    return {_ITEM: (_marked(written_items.extract(file), frozen), c.ITEM_WEIGHTS)}


def _frozen_names(model: Any, watcher: Watcher) -> set[str]:
    """As the file has them: save_pretrained() renames, splits and joins some models' tensors."""
    entries = ModuleState(model).entries
    keys = frozen_keys(_ITEM, entries, watcher.look(Names({_ITEM: model})))
    layout = layout_of(model, entries) if keys else None
    if not layout or not (file := layout.weights.get(f"{_ITEM}.safetensors")):
        return keys
    return {name for name, node in file.tensors.items() if keys.issuperset(names_in(node))}


def _marked(loaded: Dict, frozen: Collection[str]) -> Dict:
    marked, rows = Dict(), zip(*loaded.columns(), strict=True)
    for is_frozen, alike in itertools.groupby(rows, lambda row: row[0] in frozen):
        flags = c.TENSOR_FROZEN if is_frozen else 0
        marked.add_columns(Columns(*zip(*alike, strict=True)), loaded, flags)
    marked.set_metadata(loaded.metadata())
    return marked
