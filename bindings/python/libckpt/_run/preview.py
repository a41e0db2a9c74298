"""Tries a checkpoint's headers on the items of a state, before a resume fills anything."""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from collections.abc import Collection, Iterator, Mapping
from typing import Any

import numpy as np

from .. import _arrays, _native
from .._native import Columns, Reader, logger
from .._native import constants as c
from .._native.errors import Error, Excusing, failure
from .._state import nested
from .._state.items import Item, Target, module_to_resume
from .._state.loaders import own_loaders
from .._state.modules import is_module
from .._state.optimizers import aliases
from .._state.optimizers.fitting import Fitting, Saved
from .._state.optimizers.matching import match_layouts
from .._state.trainable.loading import Header

_this_thread = threading.local()
logger.addFilter(lambda _: not getattr(_this_thread, "looking", False))


def fit_modules(
    run: _native.Run,
    choice: int,
    state: Mapping[str, Any],
    items: Mapping[str, Item],
    per_rank: Collection[str],
    device: Any,
) -> dict[str, Item]:
    """Collective. The `items`, each module set to load what trainable() may have left of it."""
    group, modules = run.group, [name for name in items if is_module(state[name])]
    mine = {name: state[name] for name in modules if name in per_rank or group.rank == 0}
    headers = _headers(run, choice, mine, per_rank) if mine else {}
    if group.ranks > 1:
        shared = {name: each for name, each in headers.items() if name not in per_rank}
        first = json.loads(group.gather(json.dumps(shared).encode())[0])
        headers |= {name: Header(*each) for name, each in first.items()}
    return dict(items) | {
        name: module_to_resume(
            items[name],
            state[name],
            headers.get(name),
            _native.Group() if name in per_rank else group,
            device,
        )
        for name in modules
    }


def check_headers(
    run: _native.Run,
    choice: int,
    fitting: Fitting,
    targets: Mapping[str, Target],
    per_rank: Collection[str],
) -> None:
    """Collective. C cannot check the items that it allocates, and would fill the modules first."""
    rank, mine, saved = run.group.rank, fitting.own_items, {}
    with contextlib.ExitStack() as readers:
        if mine and (checkpoint := _find(run, choice)):
            for name, item in _stored_names(checkpoint, mine, rank, per_rank).items():
                with _left_to_the_resume():
                    reader = readers.enter_context(checkpoint.open_item(item))
                    saved[name] = _outline(reader, fitting.has_parts(name))
        numbers = fitting.fit(saved, final=False).numbers
    shared = numbers
    if run.group.ranks > 1:
        shared = json.loads(run.group.gather(json.dumps(numbers).encode())[0])
    for name, target in targets.items():
        its = (numbers if name in per_rank else shared).get(name, {})
        if target.shards and run.group.ranks > 1:
            target.shards.renumber(its)
        if target.placement:
            target.placement.renumber(its)


def finish(fitting: Fitting, loaded: Mapping[str, Target], step: int) -> list[str]:
    """Fits and hands over what C has loaded, which after damage is another checkpoint.

    Returns the warnings.
    """
    for target in loaded.values():
        target.claim()
    saved = {
        name: Saved(loaded[name].saved, loaded[name].flat.metadata())
        for name in fitting.items
        if name in loaded
    }
    numbers, warnings, optimizers = fitting.fit(saved, final=True)
    for name, target in loaded.items():
        if target.shards and not target.shards.is_numbered_by(numbers.get(name, {})):
            raise failure(
                "mismatch",
                f'step {step} has the parameters of "{name}" in another order than the checkpoint '
                f"that was tried first; resume with step={step}",
            )
    for target in loaded.values():
        target.prepare()
    with aliases.kept(optimizers):
        for target in loaded.values():
            target.finish()
    for optimizer, _ in optimizers:
        match_layouts(optimizer)
    return warnings


@contextlib.contextmanager
def _in_silence() -> Iterator[None]:
    """The resume itself says what it passes over."""
    _this_thread.looking = True
    try:
        yield
    finally:
        _this_thread.looking = False


def _left_to_the_resume() -> Excusing:
    """It passes over the checkpoint, or explains it. But a store may be back by then."""
    return Excusing(lambda it: isinstance(it, Error) and it.status not in ("io", "cancelled"))


def _find(run: _native.Run, choice: int) -> _native.Checkpoint | None:
    with _in_silence(), _left_to_the_resume():
        return run.find(choice)
    return None


def _headers(
    run: _native.Run, choice: int, modules: Mapping[str, Any], per_rank: Collection[str]
) -> dict[str, Header]:
    """Those of the first checkpoint in which none is damaged. The resume explains any failure."""
    with _in_silence(), _left_to_the_resume():
        for checkpoint in _in_order_of_trial(run, choice):
            try:
                stored = _stored_names(checkpoint, list(modules), run.group.rank, per_rank)
                return {
                    name: _header(checkpoint, item, modules[name]) for name, item in stored.items()
                }
            except Error as error:
                if error.status != "damaged":
                    raise
    return {}


def _in_order_of_trial(run: _native.Run, choice: int) -> Iterator[_native.Checkpoint]:
    yield run.find(choice)
    if choice == c.LATEST:
        yield from run.select(c.SELECT_LAST, 2**31 - 1)[1:]


def _header(checkpoint: _native.Checkpoint, item: str, module: Any) -> Header:
    with checkpoint.open_item(item) as reader:
        return Header.of(reader, bool(own_loaders(module)))


def _stored_names(
    checkpoint: _native.Checkpoint, names: list[str], rank: int, per_rank: Collection[str]
) -> dict[str, str]:
    """What the checkpoint calls those of the items that this rank is to look at."""
    stored, found = checkpoint.describe().items, {}
    for name in names:
        own = f"{name}.rank-{rank:05}"
        if name in per_rank and own in stored:
            found[name] = own
        elif rank == 0 and name in stored:
            found[name] = name
    return found


def _outline(reader: Reader, with_options: bool) -> Saved:
    tree = functools.cache(functools.partial(_tree, reader, with_options))
    if with_options:
        tree()  # It reads, so it may meet damage.
    return Saved(tree, reader.contents.metadata())


def _tree(reader: Reader, with_options: bool) -> Any:
    """The stored tree, whose tensors have only a shape, but for those of the parameter groups."""
    nodes, arrays = _native.unflatten(reader.contents), {}
    for kind, _, _, origin, entry in nodes:
        if entry is None:
            continue
        is_tensor = kind == c.NODE_TENSOR
        is_option = "param_groups." in entry.name or kind in (c.NODE_LIST, c.NODE_TUPLE)
        if with_options and is_option:
            adapter = _arrays.adapter_named(str(origin) if is_tensor else "numpy")
            listing = Columns([entry.name], [entry.dtype], [entry.shape], [0])
            arrays[entry.name] = _arrays.read(reader, listing, adapter)[0]
        else:
            arrays[entry.name] = np.broadcast_to(np.uint8(0), entry.shape if is_tensor else (0,))
    return nested.assemble(iter(nodes), arrays)[1]
