"""Whether saved state is that of the same kind of optimizer or scheduler as the live one.

A subclass, a wrapper and a class that has moved count as the same kind.
"""

from __future__ import annotations

from collections.abc import Mapping
from typing import Any

from ..parameters import mismatch
from ..parts import is_torch_optimizer, is_torch_scheduler

_FRAMEWORKS = "torch.optim.", "paddle.optimizer."
_BASES = {"object", "ABC", "Generic", "Optimizer", "LRScheduler", "_LRScheduler"}

# Keys that tell torch's classes apart, for a checkpoint that names no class. Any other key may come
# and go with torch's version, or be the user's own.
_OPTIMIZER_KEYS = {
    *("dampening", "betas", "amsgrad", "momentum_decay", "rho", "initial_accumulator_value"),
    *("lambd", "centered", "etas", "max_iter", "beta2_decay", "ns_steps"),
}
_SCHEDULER_KEYS = {
    *("lr_lambdas", "step_size", "gamma", "milestones", "factor", "start_factor", "power"),
    *("T_max", "T_0", "_milestones", "_schedulers", "patience", "total_size", "total_steps"),
}
_DECOUPLED = "decoupled_weight_decay"


def describe(live: Any) -> dict[str, Any]:
    """Names without modules, since a class that has moved is still the same class."""
    classes = [each for each in type(live).__mro__ if each.__name__ not in _BASES] or [type(live)]
    standard = [each.__name__ for each in classes if each.__module__.startswith(_FRAMEWORKS)]
    described: dict[str, Any] = {"classes": [each.__name__ for each in classes]}
    if standard:
        described["standard"] = standard[0]
    if inner := inner_schedulers(live):
        described["inner"] = list(map(describe, inner))
    return described


def inner_schedulers(live: Any) -> list[Any]:
    return list(vars(live).get("_schedulers", ())) if is_torch_scheduler(live) else []


def check(live: Any, tree: Any, saved: Any, was: Mapping[str, Any] | None, where: str) -> list[str]:
    """Raises, or returns warnings. `tree` is the live state, and `was` the saved describe()."""
    now = describe(live)
    name, ours, theirs = now["classes"][0], _options(live, tree), _options(live, saved)
    warnings = []
    if was is None:
        if ours is not None and (difference := _telling_difference(live, ours, theirs or {})):
            raise mismatch(f"{where} is of class {name}, but was saved by another: {difference}")
    elif not _is_related(now, was, ours or {}, theirs or {}):
        problem = f"{where} is of class {name}, but was saved by {was['classes'][0]}"
        if "standard" in now and "standard" in was or _public(ours) != _public(theirs):
            raise mismatch(problem)
        warnings.append(f"{problem}; their keys are the same, so it has taken that state")
    if inner := inner_schedulers(live):
        states = (theirs or {}).get("_schedulers", ())
        if len(states) != len(inner):
            raise mismatch(f"{where} has {len(inner)} schedulers, and was saved with {len(states)}")
        records = (was or {}).get("inner") or [None] * len(inner)
        for index, (each, state, record) in enumerate(zip(inner, states, records, strict=False)):
            warnings += check(
                each, each.state_dict(), state, record, f"scheduler {index} of {where}"
            )
    return warnings


def _options(live: Any, tree: Any) -> Mapping[Any, Any] | None:
    """The keys that come from the class: an optimizer's are in its parameter groups."""
    if not isinstance(tree, Mapping):
        return None
    groups = tree.get("param_groups")
    if is_torch_optimizer(live) and isinstance(groups, list) and groups:
        return groups[0] if isinstance(groups[0], Mapping) else None
    return tree


def _public(options: Mapping[Any, Any] | None) -> set[Any]:
    ignored = "params", "param_names", "initial_lr", "verbose"
    return {key for key in options or () if not str(key).startswith("_") and key not in ignored}


def _is_related(
    now: Mapping[str, Any],
    was: Mapping[str, Any],
    ours: Mapping[Any, Any],
    theirs: Mapping[Any, Any],
) -> bool:
    if "standard" not in now or "standard" not in was:
        return now["classes"][0] in was["classes"] or was["classes"][0] in now["classes"]
    if {now["standard"], was["standard"]} == {"Adam", "AdamW"}:  # One flag is all that differs.
        return _DECOUPLED in ours and ours[_DECOUPLED] == theirs.get(_DECOUPLED)
    return bool(now["standard"] == was["standard"])


def _telling_difference(live: Any, ours: Mapping[Any, Any], theirs: Mapping[Any, Any]) -> str:
    telling = _OPTIMIZER_KEYS if is_torch_optimizer(live) else _SCHEDULER_KEYS
    extra = sorted(telling & theirs.keys() - ours.keys())
    lacking = sorted(telling & ours.keys() - theirs.keys())
    if not type(live).__module__.startswith(_FRAMEWORKS):  # Its keys may have changed with it.
        lacking = sorted(map(str, _public(ours) - _public(theirs))) if extra else []
        extra = []
    if lacking:
        return f'the checkpoint has no "{lacking[0]}"'
    if extra:
        return f'the checkpoint has "{extra[0]}"'
    if _DECOUPLED in ours and ours[_DECOUPLED] != theirs.get(_DECOUPLED, ours[_DECOUPLED]):
        return f"the checkpoint has {_DECOUPLED}={theirs[_DECOUPLED]}"
    return ""
