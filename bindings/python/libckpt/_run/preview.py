"""Tries a checkpoint's headers on the optimizers and schedulers, before a resume fills anything."""

from __future__ import annotations

import contextlib
import functools
import json
import threading
from collections.abc import Collection, Mapping
from typing import Any

import numpy as np

from .. import _arrays, _native
from .._native import Columns, Reader, logger
from .._native import constants as c
from .._native.errors import Error, failure
from .._state import aliases, nested
from .._state.fitting import Fitting, Saved
from .._state.items import Target

_this_thread = threading.local()
logger.addFilter(lambda _: not getattr(_this_thread, "looking", False))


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
            stored = checkpoint.describe().items
            for name in mine:
                own = f"{name}.rank-{rank:05}"
                item = own if name in per_rank and own in stored else None if rank else name
                if item in stored:
                    with contextlib.suppress(Error):  # The resume passes over it, or explains it.
                        reader = readers.enter_context(checkpoint.open_item(item))
                        saved[name] = _outline(reader, fitting.has_parts(name))
        numbers = fitting.fit(saved, final=False).numbers
    if run.group.ranks > 1:
        shared = json.loads(run.group.gather(json.dumps(numbers).encode())[0])
        for name, target in targets.items():
            if target.shards:
                target.shards.renumber((numbers if name in per_rank else shared).get(name, {}))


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
    with aliases.kept(optimizers):
        for target in loaded.values():
            target.finish()
    return warnings


def _find(run: _native.Run, choice: int) -> _native.Checkpoint | None:
    """In silence, since the resume itself says what it passes over."""
    _this_thread.looking = True
    try:
        return run.find(choice)
    except Error:
        return None
    finally:
        _this_thread.looking = False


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
