"""The export plan of one item: its layout, fitted to what the item stores, as JSON."""

from __future__ import annotations

import json
import weakref
from collections.abc import Collection, Mapping
from typing import Any, NamedTuple

from ..._native import logger
from ..modules import Trainable, is_a, is_packed, plain_parameters, unwrap
from . import models, peft
from .configs import configs_of
from .layout import layout_of
from .models import Part
from .nodes import Join, Layout, Node, WeightsFile, names_read
from .ties import tied_groups


class Plan(NamedTuple):
    members: str  # Those of the JSON object, except for "omit", which depends on the other items.
    configs: dict[str, bytes]
    changes_nothing: bool = False

    def encode(self, omit: Collection[str]) -> bytes:
        omitted = f'"omit":{json.dumps(sorted(omit))},' if omit else ""
        return f'{{"version":1,{omitted}{self.members}}}\n'.encode()


class _Cached(NamedTuple):
    facts: object  # All that the plan depends on.
    plan: Plan
    warnings: list[str]


# What PEFT keeps frozen beside an adapter, and makes anew when it loads one.
_UNUSED = {"original_module", "ranknum"}

_LIBRARIES = "transformers", "peft", "diffusers", "sentence_transformers"

# Tracing a model with thousands of experts takes seconds.
_cache: weakref.WeakKeyDictionary[Any, _Cached] = weakref.WeakKeyDictionary()


def plan_of(item: Any, stored: Mapping[str, Any], where: str) -> Plan:
    """The plan of an item for which `exported_model` finds one. It may warn, and never fails."""
    module = unwrap(item)
    earlier = _cache.get(module)
    if merged := peft.merged_adapter(module):
        logger.warning(
            '%s has the adapter "%s" merged into its base, so a resume would apply it twice; call '
            "unmerge_adapter() before a save",
            where,
            merged,
        )
    try:
        planned = _planned(item, stored, earlier)
    except Exception as error:  # The checkpoint matters more than its export.
        warning = _failure("plan the export", module, error)
        tensors: dict[str, Node] = {name: name for name in _tensors(stored)}
        layout = Layout({"model.safetensors": WeightsFile(tensors, {})}, [warning])
        planned = _Cached(None, Plan(_members(layout), {}), [warning])
    _cache[module] = planned
    for warning in planned.warnings:
        if not earlier or warning not in earlier.warnings:
            logger.warning("%s: %s", where, warning)
    return planned.plan


def plan_keeping(names: Collection[str]) -> Plan:
    file = WeightsFile({name: name for name in names}, {})
    return Plan(_members(Layout({"model.safetensors": file}, [])), {})


def refusal_of(item: Trainable, stored: Collection[str]) -> Plan | None:
    """For any other module than those, so that a part of it is never exported as the whole."""
    names = (".".join(path) for path, _ in plain_parameters(item))
    if frozen := next((name for name in names if name not in stored), None):
        refusal = (
            f'this item was saved with trainable(), so it lacks the frozen "{frozen}"; resume the '
            "model and save it without trainable(), or convert the item to a single file for the "
            "tensors that it has"
        )
        return Plan(f'"refusal":{json.dumps(refusal)}', {})
    return None


def _planned(item: Any, stored: Mapping[str, Any], earlier: _Cached | None) -> _Cached:
    module, model = unwrap(item), models.exported_model(item)
    parameters = {".".join(path): each for path, each in plain_parameters(module)}
    trained = {name: each for name, each in parameters.items() if each.requires_grad}
    ignored = list(getattr(model, "_keys_to_ignore_on_save", None) or ())
    entries = _tensors(stored)
    if isinstance(item, Trainable):  # Only one rank is here, so it cannot call state_dict().
        entries |= {name: each for name, each in parameters.items() if name not in trained}
    if models.has_adapters(model):
        trained |= peft.running_statistics(model, entries)
    configs, warnings = {}, _own_saving(model)
    try:
        configs = configs_of(model)
    except Exception as error:  # The weights are still worth their right names.
        warnings.append(_failure("write the configs", model, error))
    facts = (
        [(name, each.shape, each.dtype) for name, each in entries.items()],
        (list(stored), list(trained), tied_groups(Part(module, entries))),
        (dict(configs), list(warnings), ignored),
    )
    if earlier and earlier.facts == facts:
        return earlier

    layout = layout_of(module, entries)
    assert layout is not None
    read = names_read(layout)
    if frozen := [name for name in entries if name in read and name not in stored]:
        refusal = (
            f'this item was saved with trainable(), so it lacks the frozen "{frozen[0]}", which '
            f"a {type(model).__name__} needs; resume the model and call save_pretrained(), or save "
            "it without trainable()"
        )
        return _Cached(facts, Plan(f'"refusal":{json.dumps(refusal)}', {}), [])
    if packed := [name for name in entries if name in read and is_packed(entries[name])]:
        refusal = (
            f'"{packed[0]}" is quantised, and from_pretrained() would not find its parts; resume '
            "the model and call save_pretrained(), or convert the item to a file for restore()"
        )
        return _Cached(facts, Plan(f'"refusal":{json.dumps(refusal)}', {}), [])
    warnings += _lost_training(trained, {*read, *ignored}) or _lost_changes(
        parameters, stored, read
    )
    warnings = list(dict.fromkeys((*layout.warnings, *warnings)))
    as_stored = {"model.safetensors": WeightsFile({name: name for name in stored}, {})}
    plain = not warnings and layout.weights == as_stored
    return _Cached(
        facts, Plan(_members(layout._replace(warnings=warnings)), configs, plain), warnings
    )


def _own_saving(model: Any) -> list[str]:
    package = getattr(getattr(type(model), "save_pretrained", None), "__module__", "transformers")
    if package.partition(".")[0] in _LIBRARIES:
        return []
    return [
        f"{type(model).__name__} has a save_pretrained() of its own, and an export lacks whatever "
        "that adds; attach such files with files="
    ]


def _lost_training(trained: Mapping[str, Any], read: Collection[str]) -> list[str]:
    lost = peft.left_out(trained, read)
    if not lost:
        return []
    more = f" and {len(lost) - 1} more" if len(lost) > 1 else ""
    return [
        f'an export lacks the trainable "{lost[0]}"{more}, as save_pretrained() would; the '
        "checkpoint has all. Under PEFT, list such a layer in modules_to_save, or freeze it"
    ]


def _lost_changes(
    parameters: Mapping[str, Any], stored: Collection[str], read: Collection[str]
) -> list[str]:
    """trainable() stores a frozen parameter only if the base model may not have its value."""
    if all(name in stored for name in parameters):
        return []
    exported = {id(each) for name, each in parameters.items() if name in read}
    return [
        f'an export lacks the frozen "{name}", as save_pretrained() would, although it is new or '
        "has changed; the checkpoint has it. Under PEFT, list such a layer in modules_to_save"
        for name, each in parameters.items()
        if name in stored and id(each) not in exported and _UNUSED.isdisjoint(name.split("."))
    ][:1]


def _failure(task: str, model: Any, error: Exception) -> str:
    return (
        f"cannot {task} of {type(model).__name__} ({type(error).__name__}: {error}), so an export "
        "may not load; resume the model and call save_pretrained()"
    )


def _tensors(entries: Mapping[str, Any]) -> dict[str, Any]:
    return {name: each for name, each in entries.items() if is_a(each, "torch", "Tensor")}


def _members(layout: Layout) -> str:
    weights = {
        path: {"tensors": {name: _as_json(node) for name, node in file.tensors.items()}}
        | ({"aliases": file.aliases} if file.aliases else {})
        for path, file in layout.weights.items()
    }
    members = ({"warnings": layout.warnings} if layout.warnings else {}) | {"weights": weights}
    return json.dumps(members, separators=(",", ":"))[1:-1]


def _as_json(node: Node) -> object:
    if isinstance(node, str):
        return node
    if isinstance(node, Join):
        return {"join": list(map(_as_json, node.parts)), "dim": node.dim}
    view = _as_json(node.source)
    return {"view": view, "offset": node.offset, "shape": node.shape, "strides": node.strides}
