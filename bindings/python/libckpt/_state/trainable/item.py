"""Marks a module of which a save holds only a part, and chooses that part.

A tensor is left out only while it is frozen and has the value that the program started with.

A DTensor that is split by another dimension than its first is always stored.
"""

from __future__ import annotations

import math
from collections.abc import Iterable, Mapping
from typing import Any

from ..._native import Group, logger
from ..._native.errors import invalid, unsupported
from ..module_state import ModuleState
from ..modules import Trainable, is_a, is_module, owner_of, plain_parameters, unwrap
from ..parameters import Names, memory_of
from ..pretrained import models, peft
from . import base, layers
from .checksums import joined
from .history import History, history_of, union


def trainable(model: Any) -> Trainable:
    """An item that holds the trainable parameters and the buffers of a torch or Paddle `model`.

    Of the frozen parameters it holds checksums, and resuming onto other values is a mismatch. One
    that has been trainable, or that changes, is stored from then on. So load and freeze the base
    first. The first call for a model reads all of it.
    """
    if not is_module(model):
        raise unsupported(
            f"trainable() takes a torch module or a Paddle layer, not a {type(model).__name__}"
        )
    item, history = Trainable(model), history_of(model)
    if history.base is None and not history.is_base_fixed:
        history.base = history.measure_alone(frozen_entries(item.module, ModuleState(item).entries))
    else:
        _note_trained(history, _parameters(item.module))
    return item


def frozen_entries(module: Any, entries: Mapping[str, Any]) -> dict[str, Any]:
    """Those that may be left out, if they have not changed. Notes that the others are stored."""
    return _frozen_entries(module, entries, _parameters(module))


def _frozen_entries(
    module: Any, entries: Mapping[str, Any], parameters: Mapping[str, Any]
) -> dict[str, Any]:
    history = history_of(module)
    _note_trained(history, parameters)
    structure = [(name, _shape(each)) for name, each in parameters.items()]
    if structure != history.structure:
        history.stored |= layers.never_in_base(unwrap(module), parameters)
        history.structure = structure
    memories = {name: memory_of(each) for name, each in parameters.items()}
    stored = {memory for name, memory in memories.items() if name in history.stored}
    frozen = {name for name, memory in memories.items() if memory not in stored}
    return {
        name: each
        for name, each in entries.items()
        if name not in history.stored and owner_of(name, parameters) in frozen and _is_tensor(each)
    }


def split(
    item: Trainable, entries: Mapping[str, Any], names: Names, group: Group, where: str
) -> tuple[Mapping[str, Any], dict[str, str]]:
    """Collective. The entries to store, and the metadata that describes the others."""
    history = history_of(item)
    parameters = _parameters(item.module)
    if merged := peft.merged_adapter(item.module):
        raise invalid(
            f'{where} has the adapter "{merged}" merged into its base, so a resume would apply '
            "it twice; call unmerge_adapter() first, or save the merged model without trainable()"
        )
    if not history.is_base_fixed:  # They may have been trained and frozen before anyone looked.
        _note_trained(history, parameters, names.stepped())
    history.is_base_fixed = True
    frozen = _frozen_entries(item.module, entries, parameters)
    if history.base is None:
        _warn(history, group, where, "it was resumed without trainable(), so its base is unknown")
        return entries, {}
    if not (history.has_trained or history.was_resumed or list(models.adapter_layers(item.module))):
        _warn(history, group, where, "all of it is frozen, perhaps only since it was trained")
        return entries, {}
    history.base = joined(history.base, group)
    checksums = history.measure(frozen, group, thorough=False)
    same = {name for name, each in checksums.items() if each == history.base.get(name)}
    history.agreed |= union((entries.keys() - same) - history.agreed, group)
    history.stored |= history.agreed
    left_out = {name: checksums[name] for name in same - history.stored}
    idle = [name for name, each in parameters.items() if name not in left_out and _is_frozen(each)]
    if 2 * _size(map(parameters.get, idle)) > _size(parameters.values()):
        reason = (
            f'frozen tensors such as "{idle[0]}" have been trainable, have changed, or are split '
            "among ranks by columns"
        )
        _warn(history, group, where, reason)
    stored = {name: each for name, each in entries.items() if name not in left_out}
    return stored, base.encode(left_out)


def _parameters(module: Any) -> dict[str, Any]:
    return {".".join(path): each for path, each in plain_parameters(module)}


def _is_tensor(value: Any) -> bool:
    return is_a(value, "torch", "Tensor") or is_a(value, "paddle", "Tensor")


def _shape(tensor: Any) -> tuple[int, ...]:
    is_lazy = is_a(tensor, "torch.nn.parameter", "UninitializedTensorMixin")
    return (0,) if is_lazy else tuple(tensor.shape)


def _is_frozen(parameter: Any) -> bool:
    if is_a(parameter, "paddle", "Tensor"):
        return bool(parameter.stop_gradient)
    return not parameter.requires_grad and parameter.grad is None


def _note_trained(
    history: History, parameters: Mapping[str, Any], stepped: Iterable[Any] = ()
) -> None:
    known = set(map(id, stepped))
    names = {name for name, each in parameters.items() if not _is_frozen(each) or id(each) in known}
    history.stored |= names
    history.has_trained |= bool(names)


def _size(entries: Iterable[Any]) -> int:
    return sum(math.prod(_shape(each)) for each in entries)


def _warn(history: History, group: Group, where: str, reason: str) -> None:
    if not history.has_warned and group.rank == 0:
        logger.warning(
            "trainable() stores most or all of %s, since %s; load and freeze the base, then call "
            "trainable(), and resume() with that before training",
            where,
            reason,
        )
    history.has_warned = True
