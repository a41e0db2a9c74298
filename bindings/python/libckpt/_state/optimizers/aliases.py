"""Keeps an optimizer's group dicts and tensor rates through a load, since a program may hold them.

torch's load_state_dict() puts copies in their place.
"""

from __future__ import annotations

import contextlib
import functools
from collections.abc import Collection, Iterable, Iterator
from typing import Any

from ..modules import is_a


@contextlib.contextmanager
def kept(optimizers: Iterable[tuple[Any, Collection[int]]]) -> Iterator[None]:
    """Load them in the block. Each comes with the groups whose rate is to be filled in place."""
    filled: set[int] = set()
    with contextlib.ExitStack() as hooks:
        for each, in_place in optimizers:
            if "_optimizer_load_state_dict_post_hooks" in vars(each):
                hook = functools.partial(_put_back, list(each.param_groups), in_place, filled)
                # First, since a wrapper or another hook may take hold of what the load leaves.
                hooks.enter_context(each.register_load_state_dict_post_hook(hook, prepend=True))
        yield


def _put_back(groups: list[Any], in_place: Collection[int], filled: set[int], live: Any) -> None:
    for index, (old, new) in enumerate(zip(groups, live.param_groups, strict=False)):
        if old is new:
            continue
        ours, theirs = old.get("lr"), new.get("lr")
        if index in in_place and _are_alike(ours, theirs):
            if id(ours) not in filled:
                filled.add(id(ours))
                ours.detach().copy_(theirs)
            if ours.equal(theirs.to(ours.device)):  # Else another group has it, with another rate.
                new["lr"] = ours
        old.clear()
        old.update(new)
        live.param_groups[index] = old


def _are_alike(ours: Any, theirs: Any) -> bool:
    tensors = is_a(ours, "torch", "Tensor") and is_a(theirs, "torch", "Tensor")
    return tensors and (ours.shape, ours.dtype) == (theirs.shape, theirs.dtype)
