"""Starting a run that has no checkpoint from the weights of another model."""

import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _native
from .._arrays import subscript
from .._files import hub
from .._files.checkpoint import Checkpoint
from .._files.sources import Source, download_if_needed, source_list
from .._native import Dict, Report, logger
from .._native import constants as c
from .._native.errors import Error, invalid
from .._restore.restore import can_fill, require_arrays, restore_with_rules
from .._restore.rules import Keywords, build_rules
from .._state.modules import is_module


@dataclass(frozen=True)
class Fallback:
    """What Run.resume() returns in place of a Checkpoint, having loaded weights from `path`."""

    __module__ = "libckpt"

    path: Path
    report: Report
    step: int = 0
    resumed: bool = False


class Fallbacks:
    """Making it checks the arguments and touches no source, so that every start finds a typo."""

    def __init__(
        self, sources: Any, weights: Mapping[str, Any], item: str | None, keywords: Keywords
    ) -> None:
        self._sources = [] if sources is None else source_list(sources)
        self._rules, self._item, self._weights = build_rules(keywords), item, weights
        if sources is None and (keywords or item is not None):
            keyword = next(iter(keywords), "item")
            raise invalid(f"{keyword} applies only to a fallback, and there is none")
        self._candidates = list(map(_candidate, self._sources))
        if self._sources:
            self._rules.match((), ())  # C checks the patterns.
        if self._sources and not any(map(can_fill, weights.values())):
            raise invalid(
                'a fallback needs a module or a dict to fill; name it "model", or list it in '
                "Run(weights=[...])"
            )

    def choose(self, run: _native.Run, tensors: Mapping[str, Dict]) -> list[_native.Fill]:
        """Asks C what to restore, given the `tensors` of each item of the state."""
        if not self._sources:
            return []
        with _native.State() as weights:
            for name, item in self._weights.items():
                flags = c.ITEM_WEIGHTS | (0 if can_fill(item) else c.ITEM_ALLOCATE)
                weights.add(name, tensors[name], flags)
            fills = _native.choose_fallback(run, weights, self._candidates, self._item)
        if not fills and run.group.rank == 0:
            for path in map(str, map(_path_of, self._sources)):
                if hint := hub.hint(path):
                    logger.warning("there is no path %s%s", path, hint)
        return fills

    def load(self, fills: Sequence[_native.Fill]) -> Fallback | None:
        if not fills:
            return None
        model, *others = fills
        source = download_if_needed(self._sources[model.candidate])
        report = restore_with_rules(self._rules, self._weights[model.target], source, model.item)
        for _, name, item in others:
            if _holds_only_arrays(self._weights[name], name):
                restore_with_rules(self._rules, self._weights[name], source, item)
        return Fallback(_path_of(source), report)


def _holds_only_arrays(target: Any, name: str) -> bool:
    """Warns if not. C sees only an item's arrays, so it cannot tell."""
    try:
        if not is_module(target):
            require_arrays(target, subscript("state", name))
    except Error as error:
        logger.warning('the fallback leaves "%s" as it is: %s', name, error)
        return False
    return True


def _path_of(source: Source) -> Path:
    return source.path if isinstance(source, Checkpoint) else _native.local_path(source)


def _candidate(source: Source) -> _native.Candidate:
    if isinstance(source, Checkpoint):
        return _native.Candidate(source._handle, required=True)
    text = os.fsdecode(source)
    on_hub = hub.is_address(text)
    return _native.Candidate(text if on_hub else _path_of(text), required=on_hub)
