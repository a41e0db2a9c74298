"""Gives each parameter and group of a live optimizer its own part of the saved state."""

from __future__ import annotations

import re
import sys
from collections.abc import Collection, Mapping, Sequence
from typing import Any, NamedTuple

from ..modules import is_a
from ..parameters import Name, Names, Parameter, mismatch, pair, walk
from ..parts import Path, is_torch_optimizer
from .settings import as_plain

_WRAPPER_NAME = re.compile(
    r"(?<![^.])(module|_orig_mod|_checkpoint_wrapped_module|_fsdp_wrapped_module)\."
)
_MASTER_WEIGHT = re.compile(r"(?P<parameter>.+)_fp32_master_\d+")
# The state of torch's optimizers that has the shape of its parameter.
_MOMENTS = (
    *("exp_avg", "exp_avg_sq", "max_exp_avg_sq", "momentum_buffer", "exp_inf", "square_avg"),
    *("acc_delta", "grad_avg", "sum", "ax", "prev", "variance"),
)
# The state of torch's schedulers that has a value for each parameter group.
_PER_GROUP = {
    *("base_lrs", "_last_lr", "lr_lambdas", "min_lrs", "max_lrs"),
    *("base_momentums", "max_momentums"),
}
_NOT_PER_GROUP = {"_milestones", "_schedule_phases", "_schedulers"}


class Matching(NamedTuple):
    """How a saved torch optimizer was fitted to the live one."""

    numbers: dict[int, int]  # From a parameter's saved number to its live one, where they differ.
    sources: list[int]  # The saved group for each live one.
    saved_groups: int

    @property
    def regroups(self) -> bool:
        return self.sources != list(range(self.saved_groups))


def is_numbered(tree: Any) -> bool:
    """Whether it has torch's layout. That of torch.distributed.checkpoint has names instead."""
    match tree:
        case {"state": dict(), "param_groups": [_, *_] as groups}:
            lists = [each.get("params") if isinstance(each, dict) else None for each in groups]
            return all(
                isinstance(each, list) and {int}.issuperset(map(type, each)) for each in lists
            )
    return False


def torch_parameters(optimizer: Any, names: Names) -> list[Parameter]:
    groups = _numbered_groups(optimizer)
    tensors = _tensors(optimizer, groups)
    return _parameters(groups, {str(key): names.of(each) for key, each in tensors.items()})


def fit_torch(
    optimizer: Any, saved: Any, recorded: Mapping[str, list[Name]], names: Names, where: str
) -> Matching:
    """Rewrites `saved` as if `optimizer` had saved it, since torch goes by position."""
    groups, live = _numbered_groups(optimizer), torch_parameters(optimizer, names)
    stored = _parameters(saved["param_groups"], recorded)
    if len(saved["param_groups"]) > len(groups) and len(stored) > len(live):
        remedy = "if training added a group, call add_param_group() for it before the resume"
        theirs = pair(live, stored, names, where, remedy)
    else:
        theirs = pair(live, stored, names, where)
    numbers = {other.key: each.key for each, other in zip(live, theirs, strict=True)}
    moved = [each for each, other in zip(live, theirs, strict=True) if each.key != other.key]
    if moved and is_a(optimizer, "torch.optim", "LBFGS"):
        raise mismatch(
            f"{where} keeps one history for all its parameters, and {moved[0]} has moved"
        )
    if type(optimizer).step.__module__.startswith("torch.optim."):
        tensors = _tensors(optimizer, groups)
        for each, other in zip(live, theirs, strict=True):
            if not (each.names and other.names):  # Else its own item is checked, and says more.
                _check_shapes(tensors[each.key], saved["state"].get(other.key), each, where)
    sources = _sources(groups, saved["param_groups"], numbers, live, where)
    matching = Matching(
        {old: new for old, new in numbers.items() if old != new},
        sources,
        len(saved["param_groups"]),
    )
    saved["state"] = {numbers.get(key, key): state for key, state in saved["state"].items()}
    # An option that the checkpoint lacks is newer than it, and keeps its live value.
    saved["param_groups"] = [
        {**ours, **_without_parameters(saved["param_groups"][source])}
        for ours, source in zip(groups, sources, strict=True)
    ]
    return matching


def fitted_paths(live: Any, path: Path) -> list[Path]:
    """The places in the state of an optimizer or scheduler that follow the live groups."""
    if is_torch_optimizer(live):
        return [(*path, "state"), (*path, "param_groups")]
    return [(*path, key) for key in _PER_GROUP | _NOT_PER_GROUP]


def regroup_scheduler(saved: dict[Any, Any], matching: Matching, where: str) -> None:
    """Has a scheduler's values for each group follow the groups of its optimizer."""
    for key, values in saved.items():
        if key == "_schedulers":
            for inner in values:
                regroup_scheduler(inner, matching, where)
        elif not isinstance(values, list) or len(values) != matching.saved_groups:
            continue
        elif key in _PER_GROUP:
            saved[key] = [values[source] for source in matching.sources]
        elif key not in _NOT_PER_GROUP:
            raise mismatch(f'{where} may keep "{key}" by parameter group, and those have changed')


def find_by_group(tree: Any, groups: int, skipped: Collection[Path]) -> Path | None:
    """Where `tree` may have a rate or options for each group, which nothing has rearranged."""
    for path, value in walk(tree, skipped):
        if isinstance(value, Mapping) and value.keys() == set(range(groups)):
            value = list(value.values())
        if (
            isinstance(value, list | tuple)
            and len(value) == groups
            and any(isinstance(each, Mapping) or type(as_plain(each)) is float for each in value)
        ):
            return path
    return None


def _numbered_groups(optimizer: Any) -> list[dict[str, Any]]:
    """The groups with the numbers of state_dict(), which some optimizers refuse to call yet."""
    numbers: dict[int, int] = {}
    groups, start = [], 0
    for group in optimizer.param_groups:
        identities = list(map(id, group["params"]))
        numbers = {key: number for number, key in enumerate(identities, start)} | numbers
        groups.append({**group, "params": [numbers[key] for key in identities]})
        start += len(identities)
    return groups


def _tensors(optimizer: Any, groups: Sequence[Mapping[str, Any]]) -> dict[int, Any]:
    return {
        number: tensor
        for live, numbered in zip(optimizer.param_groups, groups, strict=True)
        for tensor, number in zip(live["params"], numbered["params"], strict=True)
    }


def _parameters(
    groups: Sequence[Mapping[str, Any]], names: Mapping[str, list[Name]]
) -> list[Parameter]:
    found: dict[int, Parameter] = {}
    for group in groups:
        own_names = dict(zip(group["params"], group.get("param_names") or (), strict=False))
        for number in group["params"]:
            own = _WRAPPER_NAME.sub("", own_names.get(number, ""))
            found.setdefault(number, Parameter(number, names.get(str(number), ()), own or None))
    return list(found.values())


def _check_shapes(tensor: Any, state: Any, parameter: Parameter, where: str) -> None:
    if not isinstance(state, dict) or is_a(
        tensor, "torch.nn.parameter", "UninitializedTensorMixin"
    ):
        return
    for key in _MOMENTS:
        shape = getattr(state.get(key), "shape", None)
        if shape is not None and tuple(shape) != tuple(tensor.shape):
            raise mismatch(
                f"{where}: {parameter} is {list(tensor.shape)}, but the {key} that was saved in "
                f"its place is {list(shape)}"
            )


def _without_parameters(group: Mapping[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in group.items() if key not in ("params", "param_names")}


def _sources(
    groups: Sequence[Mapping[str, Any]],
    saved: Sequence[Mapping[str, Any]],
    numbers: Mapping[int, int],
    live: Sequence[Parameter],
    where: str,
) -> list[int]:
    """A group may be made of several saved ones, if their options are the same."""
    source_of = {numbers[key]: index for index, each in enumerate(saved) for key in each["params"]}
    empty = (index for index, each in enumerate(saved) if not each["params"])
    options = [
        {key: as_plain(value) for key, value in _without_parameters(each).items() if key != "name"}
        for each in saved
    ]
    by_number, sources = {each.key: each for each in live}, []
    for group in groups:
        first, *others = group["params"] or [None]
        source = next(empty, 0) if first is None else source_of[first]
        for other in others:
            if source_of[other] != source and options[source_of[other]] != options[source]:
                raise mismatch(
                    f"{where} has {by_number[first]} and {by_number[other]} in one parameter "
                    "group, but they were saved in groups with different options"
                )
        sources.append(source)
    return sources


def undo_casts(optimizer: Any, saved: Any) -> None:
    """torch rounds loaded state to its parameter's dtype, such as F32 moments to BF16."""
    if not isinstance(saved, dict) or saved.keys() != {"state", "param_groups"}:
        return  # A subclass with a layout of its own.
    for ours, theirs in zip(optimizer.param_groups, saved["param_groups"], strict=False):
        for parameter, index in zip(ours["params"], theirs["params"], strict=False):
            state = optimizer.state.get(parameter, {})
            # ZeroRedundancyOptimizer has put None in place of the other ranks' state.
            for key, exact in (saved["state"].get(index) or {}).items():
                loaded = state.get(key)
                tensors = all(is_a(each, "torch", "Tensor") for each in (loaded, exact))
                if tensors and exact.dtype != loaded.dtype == parameter.dtype:
                    state[key] = exact.to(loaded.device)


def match_layouts(optimizer: Any) -> None:
    """Gives loaded moments their parameter's strides, by which a fused step pairs the elements."""
    for parameter, state in getattr(optimizer, "state", {}).items():
        if not is_a(parameter, "torch", "Tensor") or not isinstance(state, dict):
            continue
        if parameter.is_sparse or parameter.is_contiguous():
            continue
        for key in _MOMENTS:
            moment: Any = state.get(key)
            if not is_a(moment, "torch", "Tensor") or moment.shape != parameter.shape:
                continue
            if moment.layout == parameter.layout and moment.stride() != parameter.stride():
                blank = sys.modules["torch"].empty_like(
                    parameter, dtype=moment.dtype, device=moment.device
                )
                state[key] = blank.copy_(moment)


def paddle_parameters(optimizer: Any, names: Names) -> list[Parameter]:
    tensors = [
        tensor
        for entry in optimizer._parameter_list or ()
        for tensor in (entry["params"] if isinstance(entry, dict) else [entry])
    ]
    return list({each.name: Parameter(each.name, names.of(each)) for each in tensors}.values())


def fit_paddle(
    optimizer: Any, saved: Any, recorded: Mapping[str, list[Name]], names: Names, where: str
) -> None:
    """Paddle's keys start with a name such as linear_0.w_0, which counts the layers made so far."""
    live = paddle_parameters(optimizer, names)
    # With no name from a layer, Paddle's own comes before the position.
    shared = recorded.keys() & {each.key for each in live}
    ours = [each._replace(own_name=each.key if each.key in shared else None) for each in live]
    theirs = [Parameter(key, its, key if key in shared else None) for key, its in recorded.items()]
    renames: dict[str, str] = {
        other.key: each.key
        for each, other in zip(live, pair(ours, theirs, names, where), strict=True)
    }

    def renamed(key: str) -> str:
        prefix = key
        while prefix and prefix not in renames:
            prefix = prefix.rpartition("_")[0]
        return renames.get(prefix, "") + key[len(prefix) :]

    for keyed in (saved, saved.get("master_weights", {})):
        entries = {renamed(key): value for key, value in keyed.items()}
        keyed.clear()
        keyed.update(entries)


def name_master_weights(saved: Mapping[str, Any]) -> None:
    """Paddle finds a master weight's moments by its tensor's name, with which their keys start."""
    for key in saved:
        if match := _MASTER_WEIGHT.match(key):
            saved["master_weights"][match["parameter"]].name = match[0]
