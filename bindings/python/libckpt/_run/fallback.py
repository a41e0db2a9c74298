"""Starting a run that has no checkpoint from the weights of another model."""

import glob
import os
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from .. import _native
from .._files import hub
from .._files.checkpoint import Checkpoint
from .._files.sources import Source, download_if_needed, source_list
from .._native import Report, logger
from .._native.errors import invalid
from .._restore.pairing import pair
from .._restore.restore import can_fill, restore_with_rules
from .._restore.rules import Keywords, build_rules
from .._state.modules import ModuleState, is_module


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
        if self._sources:
            pair((), (), self._rules)  # C checks the patterns.
        self._targets = [name for name in weights if can_fill(weights[name])]
        self._targets.sort(key=lambda name: name != "model")
        if self._sources and not self._targets:
            raise invalid(
                'a fallback needs a module or a dict to fill; name it "model", or list it in '
                "Run(weights=[...])"
            )

    def load(self, group: _native.Group) -> Fallback | None:
        """Fills the weights from the first source that is there for rank 0."""
        absent = []
        for source in map(download_if_needed, self._sources):
            path = source.path if isinstance(source, Checkpoint) else Path(os.fsdecode(source))
            if group.agree(isinstance(source, Checkpoint) or not _is_absent(path)):
                logger.info("starting from the weights in %s", path)
                return Fallback(path, self._fill(source, _items_in(path)))
            logger.info("the fallback %s is absent, and is passed over", path)
            absent.append(str(path))
        if absent and group.rank == 0:
            logger.warning(
                "the run has no checkpoint, and no fallback exists (%s); nothing is loaded%s",
                ", ".join(absent),
                next(filter(None, map(hub.hint, absent)), ""),
            )
        return None

    def _fill(self, source: Source, stored: Sequence[str]) -> Report:
        """The model takes the source. Other weights take their namesake, or the same if a copy."""
        main, *others = self._targets
        item = self._item or (main if main in stored else None)
        layout = _layout(self._weights[main])
        report = restore_with_rules(self._rules, self._weights[main], source, item)
        for name, target in self._weights.items():
            if name in others and name in stored and self._item is None:
                restore_with_rules(self._rules, target, source, name)
            elif name in others and _layout(target) == layout:
                restore_with_rules(self._rules, target, source, item)
            elif name != main:
                logger.warning('the fallback fills "%s", and leaves "%s" as it is', main, name)
        return report


def _is_absent(path: Path) -> bool:
    """A dangling link, a folder that may not be entered and the like are faults, not absences."""
    try:
        path.lstat()
    except FileNotFoundError:
        dangling = any(each.is_symlink() and not each.exists() for each in path.parents)
        # Shards and TensorFlow checkpoints go by a name that only their index carries.
        return not dangling and not glob.glob(f"{glob.escape(str(path))}.index*")
    except OSError:
        pass  # Opening it says what is wrong.
    return False


def _items_in(path: Path) -> list[str]:
    try:
        return list(_native.Checkpoint.open(path, _native.options()).describe().items)
    except FileNotFoundError:
        return []


def _layout(target: Any) -> dict[Any, Any]:
    entries = ModuleState(target).fixed if is_module(target) else target
    return {name: tuple(getattr(value, "shape", ())) for name, value in entries.items()}
