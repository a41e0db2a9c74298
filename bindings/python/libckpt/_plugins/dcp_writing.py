"""From a plan of torch.distributed.checkpoint to the state that each rank gives Run.save().

A plan gives each value, and each block of a tensor, to one rank, and ranks need not have the same
keys. A run needs every name from every rank. So whoever has a value, or the first block of a
tensor, announces it, and a rank without a block of that tensor declares an empty one.
"""

from __future__ import annotations

import json
import re
import zlib
from collections.abc import Iterable, Sequence
from typing import Any, NamedTuple

import torch

from .. import _native
from .._arrays import TensorBlock, is_dtensor, subscript
from .._native.errors import Error, unsupported
from .._state import nested

ROOT_ITEM = "dcp"  # Holds the top-level entries that cannot be items.
PER_RANK_ITEM = re.compile(r"\.rank-\d+$")


class _Announcement(NamedTuple):
    position: int
    key: str
    path: Sequence[str | int]
    dtype: str | None  # None for a value, which is sent separately.
    shape: Sequence[int]


def state_of(plan: Any, planner: Any, group: _native.Group) -> dict[str, Any]:
    """Collective. The tensors in the result are the planner's own memory."""
    positions = {key: index for index, key in enumerate(getattr(planner, "state_dict", ()))}
    announcements: dict[str, _Announcement] = {}
    parts: dict[str, Any] = {}
    values: dict[str, Any] = {}
    announced = []
    for request in plan.items:
        key, data = request.index.fqn, request.tensor_data
        if key in announcements:
            raise _unsupported_key(key, "a rank can save only one shard of a tensor")
        announcement = _Announcement(positions.get(key, 0), key, _path(key, planner), None, ())
        if data is None:
            values[key] = _value(request, planner)
        elif not data.size or not data.size.numel():  # A scalar or an empty tensor is never split.
            values[key] = _tensor(request, planner).reshape(data.size)
        else:
            tensor = _tensor(request, planner)
            announcement = announcement._replace(dtype=str(tensor.dtype), shape=data.size)
            if tensor.numel():
                alone = group.ranks == 1 and tensor.shape == data.size
                parts[key] = tensor if alone else TensorBlock(tensor, data.size, data.chunk.offsets)
        announcements[key] = announcement
        if key in values or not any(data.chunk.offsets):
            announced.append(announcement)
    for theirs in group.gather(zlib.compress(json.dumps(announced).encode(), 1)):
        for announcement in map(_Announcement._make, json.loads(zlib.decompress(theirs))):
            announcements[announcement.key] = announcement
    leaves = _gather_values(values, group) | parts
    ordered = sorted(
        announcements.values(), key=lambda announcement: (announcement.position, announcement.key)
    )
    return _items(
        (
            announcement.path,
            leaves[announcement.key] if announcement.key in leaves else _empty_part(announcement),
        )
        for announcement in ordered
    )


def _unsupported_key(key: str, reason: str) -> Error:
    return unsupported(f"{subscript('state', key)}: {reason}")


def _path(key: str, planner: Any) -> Sequence[str | int]:
    """The keys and positions that the planner has joined into `key`."""
    path: Sequence[str | int] = getattr(planner, "mappings", {}).get(key, ())
    return path if path and ".".join(map(str, path)) == key else (key,)


def _value(request: Any, planner: Any) -> Any:
    """The object itself: resolve_data() would give a pickle of it."""
    if not hasattr(planner, "lookup_object"):
        reason = "this planner gives it only as a pickle; derive it from DefaultSavePlanner"
        raise _unsupported_key(request.index.fqn, reason)
    return planner.lookup_object(request.index)


def _tensor(request: Any, planner: Any) -> Any:
    live: Any = getattr(planner, "state_dict", {}).get(request.index.fqn)
    if is_dtensor(live) and any(placement.is_partial() for placement in live.placements):
        reason = "a partial DTensor does not hold its values yet; redistribute() it"
        raise _unsupported_key(request.index.fqn, reason)
    return planner.resolve_data(request)


def _empty_part(announcement: _Announcement) -> TensorBlock:
    zeros, dtype = [0] * len(announcement.shape), str(announcement.dtype).removeprefix("torch.")
    return TensorBlock(
        torch.empty(zeros, dtype=getattr(torch, dtype), device="cpu"), announcement.shape, zeros
    )


def _gather_values(mine: dict[str, Any], group: _native.Group) -> dict[str, Any]:
    options, values = _native.options(), {}
    with nested.flatten(mine) as flat:
        encoded = flat.serialize(options)
    for theirs in group.gather(encoded):
        with _native.Reader.open_memory(theirs, options) as reader:
            values.update(nested.read(reader))
    return values


def _items(leaves: Iterable[tuple[Sequence[str | int], Any]]) -> dict[str, Any]:
    root: dict[Any, Any] = {}
    for path, leaf in leaves:
        branch = root
        for label in path[:-1]:
            branch = branch.setdefault(label, {})
        branch[path[-1]] = leaf, None  # Marked, since a leaf may be a dict too.
    rest = _with_lists(root)
    items = {name: rest.pop(name) for name in root if _can_be_item(name, rest[name])}
    return items | ({ROOT_ITEM: rest} if rest else {})


def _with_lists(branch: Any) -> Any:
    """Integers in a path are positions in a list, in which an empty dict leaves a gap."""
    if isinstance(branch, tuple):
        return branch[0]
    if branch and all(isinstance(label, int) for label in branch):
        return [_with_lists(branch.get(index, {})) for index in range(max(branch) + 1)]
    return {label: _with_lists(child) for label, child in branch.items()}


def _can_be_item(name: str, value: Any) -> bool:
    if not isinstance(value, dict) or name == ROOT_ITEM or PER_RANK_ITEM.search(name):
        return False
    try:
        with _native.State() as probe, _native.Dict() as empty:
            probe.add(name, empty, 0)
    except Error:  # It cannot name a file.
        return False
    return True
