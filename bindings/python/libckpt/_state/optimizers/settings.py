"""Notices that a resume overrides an option which the program has changed, such as the rate.

A saved rate says little, since any schedule may have moved it. So each save also records the
options that its optimizer or scheduler had when resume() first saw it, before any training.
"""

from __future__ import annotations

import collections
import contextlib
import math
import weakref
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from typing import Any

from ..modules import is_a
from ..parts import is_torch_optimizer
from .kinds import inner_schedulers

_Options = dict[str, Any]

# The options of torch's schedulers that stepping never changes.
_CONSTANTS = {
    *("T_max", "eta_min", "step_size", "gamma", "milestones", "_milestones", "factor", "power"),
    *("start_factor", "end_factor", "total_iters", "T_0", "T_mult", "total_steps", "total_size"),
    *("patience", "threshold", "cooldown", "mode", "min_lrs", "max_lrs"),
}
# What is no option, or is the optimizer's and reported there.
_IGNORED = {"params", "param_names", "initial_lr", "base_lrs", "last_epoch", "verbose"}
_SHOWN = 4


@dataclass
class _Launch:
    """What is known of one live object."""

    options: list[_Options] | None  # As built. None, or empty, if a save saw it first.
    # By place and key, the former option and the value that a resume put over the new one.
    overridden: dict[tuple[int, str], tuple[Any, Any]] = field(default_factory=dict)
    rates: list[Any] = field(default_factory=list)  # The very objects that its groups had.


_launches: dict[int, _Launch] = {}


def observe(live: Any) -> None:
    """Call this as a resume begins."""
    if is_torch_optimizer(live):
        launch = _launch_of(live, _options(live, {"param_groups": live.param_groups}))
        launch.rates = launch.rates or [group.get("lr") for group in live.param_groups]
    elif hasattr(live, "load_state_dict"):  # Paddle keeps the options of the program.
        with contextlib.suppress(Exception):  # It may have no state to show until it is used.
            _launch_of(live, _options(live, live.state_dict()))
    _launch_of(live, None)  # Even without options, it is not that of a later stage.


def describe(live: Any, tree: Any, item_is_known: bool) -> dict[str, Any]:
    """What a save records.

    A new object in a known item is that of a later stage, whose options say nothing about those
    that the program starts with.
    """
    launch = _launch_of(live, [] if item_is_known else None)
    if launch.options is None:
        return {"defaults": _defaults(live)} if is_torch_optimizer(live) else {}
    built = [dict(each) for each in launch.options]
    # Reading a tensor rate waits for its device.
    current = _options(live, tree) if launch.overridden else []
    for (index, key), (former, restored) in launch.overridden.items():
        # Until the program applies its new value, the former one is what this run goes on with.
        if index < len(current) and _same(current[index].get(key), restored):
            built[index][key] = former
    return {"built": built}


def rates_in_place(optimizer: Any) -> list[int]:
    """The groups that still have the tensor rate that they were built with.

    Only such a tensor may be filled: one that was replaced may be the base of a schedule.
    """
    built = [*_launch_of(optimizer, None).rates, getattr(optimizer, "defaults", {}).get("lr")]
    return [
        index
        for index, group in enumerate(optimizer.param_groups)
        if is_a(group.get("lr"), "torch", "Tensor") and any(group["lr"] is each for each in built)
    ]


def changes(
    live: Any, saved: Any, was: Mapping[str, Any], sources: Sequence[int] | None, where: str
) -> list[str]:
    """A warning, unless there is nothing new. `sources` has each live group's saved number."""
    launch = _launch_of(live, None)
    restored, found = _options(live, saved), {}
    for index, (built, values) in enumerate(zip(launch.options or (), restored, strict=False)):
        former = _former(live, saved, was, index, sources[index] if sources else index, built)
        for key in built.keys() & values.keys() & former.keys():
            if key == "lr" and _is_on_schedule(former[key], values[key], built[key]):
                continue
            if not _same(built[key], former[key]) and not _same(built[key], values[key]):
                found[index, key] = former[key], values[key]
    new = sorted(found.keys() - launch.overridden.keys())
    launch.overridden |= found
    if not new or launch.options is None:
        return []
    listed = list(
        dict.fromkeys(
            f"{key.lstrip('_')}={launch.options[index][key]} (before: {found[index, key][0]})"
            for index, key in new
        )
    )
    shown = ", ".join(listed[:_SHOWN] + ["and more"] * (len(listed) > _SHOWN))
    return [
        f"{where} is now built with {shown}, but goes on with what was saved; to change an option, "
        "set it after resume()"
    ]


def _is_on_schedule(former: Any, saved: Any, built: Any) -> bool:
    """A rate that is built near where a schedule had moved it was computed from the step."""
    numbers = isinstance(saved, float) and isinstance(built, float)
    return numbers and not _same(former, saved) and math.isclose(built, saved, rel_tol=0.2)


def _former(
    live: Any, saved: Any, was: Mapping[str, Any], index: int, source: int, built: _Options
) -> _Options:
    """What the saved object was built with, as far as that is known."""
    if "built" in was:
        return dict(was["built"][source]) if source < len(was["built"]) else {}
    values = _options(live, saved)[index]
    if not is_torch_optimizer(live):
        owner = list(_with_inner(live, saved))[index][0]
        standard = type(owner).__module__.startswith("torch.optim.")
        return {key: values[key] for key in _CONSTANTS & values.keys()} if standard else {}
    defaults = _defaults(live)
    former = {
        key: value
        for key, value in was.get("defaults", {}).items()
        if _same(defaults.get(key), built.get(key))  # Else the group has its own.
    }
    if "initial_lr" in saved["param_groups"][index] and "lr" in values:
        former["lr"] = values["lr"]
    return former


def _defaults(optimizer: Any) -> _Options:
    return _plain_items(getattr(optimizer, "defaults", {}))


def _launch_of(live: Any, options: list[_Options] | None) -> _Launch:
    if (launch := _launches.get(id(live))) is None:
        launch = _Launch(options)
        with contextlib.suppress(TypeError):  # An object with __slots__ cannot be followed.
            weakref.finalize(live, _launches.pop, id(live), None)
            _launches[id(live)] = launch
    return launch


def _options(live: Any, tree: Any) -> list[_Options]:
    """Those of each parameter group; or of a scheduler, and of each one inside it."""
    if not is_torch_optimizer(live):
        return [_plain_items(state) for _, state in _with_inner(live, tree)]
    groups = tree.get("param_groups") if isinstance(tree, Mapping) else None
    return [
        _plain_items({**group, "lr": group.get("initial_lr", group.get("lr"))})
        for group in (groups if isinstance(groups, list) else ())
    ]


def _with_inner(live: Any, tree: Any) -> Iterator[tuple[Any, Mapping[Any, Any]]]:
    if isinstance(tree, Mapping):
        yield live, tree
        for each, state in zip(inner_schedulers(live), tree.get("_schedulers", ()), strict=False):
            yield from _with_inner(each, state)


def _plain_items(options: Mapping[Any, Any]) -> _Options:
    return {
        key: plain
        for key, value in options.items()
        if isinstance(key, str) and key not in _IGNORED and (key[:1] != "_" or key in _CONSTANTS)
        if (plain := as_plain(value)) is not None
    }


def as_plain(value: Any) -> Any:
    """`value` as JSON has it, or None if it is more than a few numbers or words."""
    if isinstance(value, collections.Counter):
        value = sorted(value.elements())
    if isinstance(value, list | tuple):
        parts = list(map(as_plain, value)) if len(value) <= 64 else [None]
        return None if None in parts else parts
    if is_a(value, "torch", "Tensor"):
        return value.item() if value.numel() == 1 and not value.is_meta else None
    if is_a(value, "numpy", "generic"):
        value = value.item()
    return value if isinstance(value, int | float | str) else None


def _same(left: Any, right: Any) -> bool:
    if isinstance(left, list) and isinstance(right, list):
        return len(left) == len(right) and all(map(_same, left, right))
    if isinstance(left, float) and isinstance(right, float):  # A tensor's rate is rounded to F32.
        return math.isclose(left, right, rel_tol=1e-6) or math.isnan(left) and math.isnan(right)
    return bool(left == right)
