"""Other handles on a Run's checkpoints, for when its own may be closed, or busy saving."""

import contextlib
import functools
from collections.abc import Mapping
from typing import Any, NamedTuple

from .. import _native
from .._files.checkpoint import Checkpoint
from .._native.errors import Error
from .._stores import Location
from .catalog import find


class Reopener(NamedTuple):
    path: Location
    options: _native.Options
    settings: Mapping[str, Any]
    exports: bool  # Whether this rank keeps export_best current.

    @property
    def remote(self) -> str | None:
        """The store that is behind the folder, unless the run was opened by its URL."""
        remote: str | None = self.settings.get("remote")
        return None if remote == self.path else remote

    def open(self, rules: _native.Policy | None = None, **more: Any) -> _native.Run:
        """By default with the stored rules."""
        more |= {"prefix": self.settings.get("prefix"), "remote": self.remote}
        return _native.Run.open(self.path, self.options, rules, **more)

    def find_saved(self, step: int) -> Checkpoint | None:
        """Without asking a store that is behind, which a save must not wait for, nor fail with."""
        if self.remote:
            with contextlib.suppress(FileNotFoundError):
                folder = self.path / f"checkpoint-{step}"
                saved = Checkpoint._of(_native.Checkpoint.open(folder, self.options))
                saved._search_run = functools.partial(self._search, step)
                return saved
        return self._search(step)

    def _search(self, step: int) -> Checkpoint | None:
        with self._open_to_score() as handle:
            return find(handle, step)

    def _open_to_score(self) -> _native.Run:
        """Like open(), but scores of its checkpoints reach export_best."""
        settings = self.settings
        if (best := settings.get("export_best")) and self.exports:
            ranking = _native.policy(metric=settings.get("metric"), mode=settings.get("mode", 0))
            # A folder that is refused by now has been warned of, and must not fail the save.
            with contextlib.suppress(Error):
                return self.open(ranking, export_best=best)
        return self.open()
