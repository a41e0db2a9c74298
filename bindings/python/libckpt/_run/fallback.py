"""Starting a run that has no checkpoint from the weights of another model."""

import contextlib
import functools
import operator
import os
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

from .. import _native
from .._arrays import subscript
from .._files import hub
from .._files.checkpoint import Checkpoint, stored_place
from .._files.sources import Source, source_list
from .._files.tensorflow import recognise
from .._native import Dict, Report, logger
from .._native import constants as c
from .._native.errors import Error, invalid
from .._restore.files import File, fetch, opened
from .._restore.restore import can_fill, restore_from
from .._restore.rules import Keywords, build_rules
from .._restore.values import require_arrays
from .._state.modules import is_module
from .._state.roles import role_in
from .._stores import Location, location, place_of
from .fingerprint import checksum_of, require_same


@dataclass(frozen=True)
class Fallback:
    """What Run.resume() returns in place of a Checkpoint, having loaded weights from `path`."""

    __module__ = "libckpt"

    path: Location
    report: Report
    step: int = 0
    resumed: bool = False


class Fallbacks:
    """Making it checks the arguments and touches no source, so that every start finds a typo."""

    def __init__(
        self,
        sources: Any,
        state: Mapping[str, Any],
        weights: Collection[str] | None,
        per_rank: set[str],
        item: str | None,
        keywords: Keywords,
        device: Any,
    ) -> None:
        self._sources = [] if sources is None else source_list(sources)
        self._rules, self._item = build_rules(keywords), item
        self._state, self._per_rank, self._device = state, per_rank, device
        roles = {name: role_in(name, weights, state) for name in state}
        self._roles = {name: role for name, role in roles.items() if role != c.ITEM_TRAINING}
        models = (state[name] for name, role in roles.items() if role == c.ITEM_WEIGHTS)
        if sources is None and (keywords or item is not None):
            keyword = next(iter(keywords), "item")
            raise invalid(f"{keyword} applies only to a fallback, and there is none")
        self._candidates = list(map(_candidate, self._sources))
        if self._sources:
            self._rules.match((), ())  # C checks the patterns.
        if self._sources and not any(map(can_fill, models)):
            raise invalid(
                'a fallback needs a module or a dict to fill; name it "model", or list it in '
                "Run(weights=[...])"
            )

    def choose(self, run: _native.Run, tensors: Mapping[str, Dict]) -> list[_native.Fill]:
        """Asks C what to restore, given the `tensors` of each item of the state.

        It asks even without a source, since another rank may have one.
        """
        with _native.State() as weights:
            for name in self._roles if self._sources else ():
                weights.add(name, tensors[name], self._flags(name))
            fills = _native.choose_fallback(run, weights, self._candidates, self._item)
        if not fills and run.group.rank == 0:
            for path in map(str, map(place_of, self._sources)):
                if hint := hub.hint(path):
                    logger.warning("there is no path %s%s", path, hint)
        return fills

    def load(self, fills: Sequence[_native.Fill], group: _native.Group) -> Fallback | None:
        if not fills:
            return None
        model, *others = fills
        given = self._sources[model.candidate]
        source = fetch(given, self._state[model.target])
        # C has compared the ranks' copies of all that it could read.
        unseen = group.ranks > 1 and (source is not given or _is_tensorflow(source))

        def restore(name: str, item: str | None, *, try_entry: bool = False) -> Report:
            target = self._state[name]
            replace = functools.partial(operator.setitem, self._state, name)
            with contextlib.ExitStack() as stack:
                own = _open_scope(stack, source, name, target) if try_entry else None
                files = own or stack.enter_context(opened(source, item, target))
                if group.ranks > 1 and self._per_rank.isdisjoint((name, model.target)):
                    rest = files if unseen or files[0].adapter is not None else files[1:]
                    checksums = b" ".join(checksum_of(file.reader) for file in rest)
                    require_same(group, checksums, place_of(source))
                return restore_from(files, self._rules, target, self._device, replace)

        report = restore(model.target, model.item)
        for _, name, item in others:
            if problem := _why_unfillable(self._state[name], name):
                logger.warning('the fallback leaves "%s" as it is: %s', name, problem)
            else:
                restore(name, item, try_entry=item is None)
        return Fallback(location(source), report)

    def _flags(self, name: str) -> int:
        item, role = self._state[name], self._roles[name]
        # C passes over an average that it cannot fill, without a warning.
        fillable = can_fill(item) and (role == c.ITEM_WEIGHTS or not _why_unfillable(item, name))
        scope = c.ITEM_PER_RANK if name in self._per_rank else 0
        return role | scope | (0 if fillable else c.ITEM_ALLOCATE)


def _why_unfillable(target: Any, name: str) -> str | None:
    """C sees only an item's arrays, so it cannot tell."""
    try:
        if not can_fill(target):
            return (
                f"{subscript('state', name)}: a {type(target).__name__} cannot be filled in place"
            )
        if not is_module(target):
            require_arrays(target, subscript("state", name))
    except Error as error:
        return str(error)
    return None


def _is_tensorflow(source: Source) -> bool:
    return recognise(stored_place(source)) is not None


def _open_scope(
    stack: contextlib.ExitStack, source: Source, name: str, target: Any
) -> list[File] | None:
    """The top-level scope `name` of a TensorFlow checkpoint, if it is one and has that."""
    try:
        return stack.enter_context(opened(source, name, target)) if _is_tensorflow(source) else None
    except Error as error:
        if error.status != "mismatch":
            raise
        return None


def _candidate(source: Source) -> _native.Candidate:
    if isinstance(source, Checkpoint):
        return _native.Candidate(source._handle, required=True)
    text = os.fsdecode(source)
    on_hub = hub.is_address(text)
    return _native.Candidate(text if on_hub else place_of(text), required=on_hub)
