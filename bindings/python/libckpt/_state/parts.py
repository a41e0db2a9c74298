"""Finds the optimizers, schedulers and modules behind an item, and their places in its tree."""

from __future__ import annotations

import contextlib
import dataclasses
import functools
import inspect
import operator
import re
from collections.abc import Callable, Iterator, Mapping
from typing import Any, NamedTuple

from .modules import is_a, is_module

Path = tuple[Any, ...]

# A wrapper is searched this far, so that the search stays out of a data set or a replay buffer.
_MAX_DEPTH, _MAX_WIDTH = 4, 256
_CONTAINERS = (dict, list, tuple)
_SCHEDULER_NAME = re.compile("Schedule|LR")


class Part(NamedTuple):
    """An optimizer or scheduler, without its wrappers, whose state_dict() lies at `path`."""

    live: Any
    path: Path = ()

    def within(self, tree: Any) -> Any:
        """Its part of an item's tree, or None."""
        try:
            return functools.reduce(operator.getitem, self.path, tree)
        except (LookupError, TypeError):
            return None


def is_object(item: object) -> bool:
    """Whether an item has state_dict(), and is no module."""
    has_any_attribute = isinstance(item, Mapping) or is_a(item, "flax.nnx", "Rngs")
    owner = type(item) if has_any_attribute else item
    is_model = is_module(item) or is_a(item, "keras", "Model")
    return not is_model and callable(getattr(owner, "state_dict", None))


def is_torch_optimizer(value: object) -> bool:
    """A wrapper may derive from Optimizer and skip its constructor."""
    return is_a(value, "torch.optim", "Optimizer") and hasattr(value, "param_groups")


def is_paddle_optimizer(value: object) -> bool:
    return is_a(value, "paddle.optimizer", "Optimizer")


def is_torch_scheduler(value: object) -> bool:
    classes = "LRScheduler", "ReduceLROnPlateau"
    return any(is_a(value, "torch.optim.lr_scheduler", name) for name in classes)


def members(stateful: Any) -> Iterator[tuple[Path, Any]]:
    """An item, and the objects with state_dict() that it holds, outermost first."""
    level: list[tuple[Path, Any]] = [((), stateful)]
    seen = {id(stateful)}
    for _ in range(_MAX_DEPTH):
        deeper = []
        for path, value in level:
            if hasattr(type(value), "state_dict") or not (path or isinstance(value, _CONTAINERS)):
                yield path, value
                value = _attributes(value)
            elif dataclasses.is_dataclass(value) and not isinstance(value, type):
                value = getattr(value, "__dict__", None)
            for key, child in _children(value):
                child = child.__self__ if inspect.ismethod(child) else child
                if id(child) not in seen:
                    seen.add(id(child))
                    deeper.append(((*path, key), child))
        level = deeper


def candidates(stateful: Any) -> list[Any]:
    """Whatever may turn out to be a part of `stateful`, found without its state_dict()."""
    held = () if is_module(stateful) else members(stateful)
    return [each for _, each in held if is_torch_optimizer(each) or _is_one_part(each)]


def tree_and_parts(stateful: Any, state_dict: Callable[[], Any]) -> tuple[Any, list[Part]]:
    """Calls `state_dict` once, and sees whose states went into the result."""
    if _is_one_part(stateful):
        return state_dict(), [Part(stateful)]
    found = candidates(stateful)
    # Each with a list that its state_dict() holds, which a wrapper's shallow copy holds too.
    owners = [(each, vars(each).get("_last_lr")) for each in found if is_torch_scheduler(each)]

    def record(optimizer: Any, state: Any) -> None:
        owners.append((optimizer, state.get("param_groups")))

    with contextlib.ExitStack() as hooks:
        for each in found:
            if is_torch_optimizer(each) and "_optimizer_state_dict_post_hooks" in vars(each):
                hooks.enter_context(each.register_state_dict_post_hook(record))
        tree = state_dict()
    return tree, list(_locate(tree, owners)) or assumed_parts(stateful)


def assumed_parts(stateful: Any) -> list[Part]:
    """The parts of an object whose state_dict() fails, or is not made of anyone else's."""
    if not is_torch_optimizer(stateful):
        return []
    inner = vars(stateful).get("optimizer")
    return [Part(inner if is_torch_optimizer(inner) else stateful)]


def _is_one_part(value: object) -> bool:
    return (
        is_torch_scheduler(value)
        or is_paddle_optimizer(value)
        or is_a(value, "paddle.optimizer.lr", "LRScheduler")
        or _is_other_scheduler(value)
    )


def _is_other_scheduler(value: object) -> bool:
    """One that does not derive from torch's, as timm's, and does not wrap one either."""
    attributes = getattr(value, "__dict__", {})
    return (
        is_torch_optimizer(attributes.get("optimizer"))
        and not is_torch_optimizer(value)
        and any(_SCHEDULER_NAME.search(each.__name__) for each in type(value).__mro__)
        and not any(map(is_torch_scheduler, attributes.values()))
    )


def _attributes(stateful: Any) -> Any:
    """Those to search. An optimizer's own tensors would take a quarter of a save's stall."""
    if is_module(stateful):
        return None
    attributes = getattr(stateful, "__dict__", None)
    if attributes and is_torch_optimizer(stateful):
        return {key: value for key, value in attributes.items() if key != "state"}
    return attributes


def _children(value: Any) -> list[tuple[Any, Any]]:
    if not isinstance(value, _CONTAINERS) or len(value) > _MAX_WIDTH:
        return []
    return list(value.items() if isinstance(value, dict) else enumerate(value))


def _locate(tree: Any, owners: list[tuple[Any, Any]]) -> Iterator[Part]:
    states = list(_states(tree, ())) if owners else []
    optimizers = [live for live, _ in owners if is_torch_optimizer(live)]
    only_one = len(optimizers) == 1 == sum(key == "param_groups" for _, key, _ in states)
    for path, key, held in states:
        if only_one and key == "param_groups":  # Then even a deep copy can only be its own.
            yield Part(optimizers[0], path)
        else:
            yield from [Part(live, path) for live, mark in owners if mark is held][:1]


def _states(tree: Any, path: Path) -> Iterator[tuple[Path, str, Any]]:
    """Where `tree` has the state of an optimizer or scheduler, with the list that marks it."""
    for key in ("param_groups", "_last_lr") if isinstance(tree, dict) else ():
        if isinstance(tree.get(key), list):
            yield path, key, tree[key]
            return
    for label, child in _children(tree) if len(path) < _MAX_DEPTH else ():
        yield from _states(child, (*path, label))
