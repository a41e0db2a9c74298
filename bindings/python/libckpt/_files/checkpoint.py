"""One checkpoint: its properties, its contents, its scores and its export."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Mapping
from dataclasses import replace
from pathlib import Path
from typing import Any, Literal, SupportsFloat

from .. import _native
from .._native import constants as c
from .._native.errors import failure
from .._native.escapes import escaped
from .._state import arguments, objects
from .._state.arguments import Patterns
from .._stores import Location, Place, Url, location, place_of
from .downloads import lasting_copy

StrPath = str | os.PathLike[str]

_IN_CHECKPOINT = re.compile(r"(?P<checkpoint>.*[^/]/checkpoint-\d+)(?P<rest>(/.*)?)", re.S)

_Layout = Literal["libckpt", "trainer", "plain"]
_LAYOUTS: dict[int, _Layout] = {
    c.LAYOUT_LIBCKPT: "libckpt",
    c.LAYOUT_TRAINER: "trainer",
    c.LAYOUT_PLAIN: "plain",
}


class Checkpoint:
    """A checkpoint as it was when this object was made. It outlives its Run and needs no closing.

    A Run's methods return these; `Checkpoint(path)` opens the folder of one directly.
    It can stand for its folder wherever a path is expected.
    """

    __module__ = "libckpt"
    # If it was opened alone, this finds its step in both tiers of its run.
    _search_run: Callable[[], Checkpoint | None] | None = None

    def __init__(self, path: StrPath) -> None:
        self._set_handle(_native.Checkpoint.open(path, _native.options()), resumed=False)
        if self._info.problem:
            raise failure(self._info.condition, self._info.problem)

    @classmethod
    def _of(cls, handle: _native.Checkpoint, *, resumed: bool = False) -> Checkpoint:
        checkpoint = cls.__new__(cls)
        checkpoint._set_handle(handle, resumed=resumed)
        return checkpoint

    def _set_handle(self, handle: _native.Checkpoint, *, resumed: bool) -> None:
        self._handle, self._info, self._resumed = handle, handle.describe(), resumed

    @property
    def step(self) -> int:
        """The step that it was saved as."""
        return self._info.step

    @property
    def path(self) -> Location:
        """Its folder, as a Path; or its URL, as a str, if it is only in a store."""
        return location(self._info.path)

    @property
    def local(self) -> bool:
        """Whether `path` is a local folder."""
        return self._info.local

    @property
    def uploaded(self) -> bool:
        """Whether a store holds it."""
        return self._info.uploaded

    @property
    def layout(self) -> _Layout:
        """What wrote it: libckpt, Hugging Face's Trainer, or any tool, under a run's `prefix`."""
        return _LAYOUTS[self._info.layout]

    @property
    def ranks(self) -> int:
        """How many processes saved it."""
        return self._info.ranks

    @property
    def metrics(self) -> dict[str, float]:
        """Its scores."""
        return dict(self._info.metrics)

    @property
    def metadata(self) -> dict[str, str]:
        """The strings that were given to its save."""
        return dict(self._info.metadata)

    @property
    def time(self) -> float:
        """When it was saved, in seconds since 1970."""
        return self._info.time

    @property
    def pinned(self) -> bool:
        """Whether it is exempt from retention."""
        return self._info.pinned

    @property
    def resumed(self) -> bool:
        """Whether Run.resume() returned it, having loaded the state from it."""
        return self._resumed

    @property
    def report(self) -> None:
        """Always None. Run.resume() may also return a Fallback, which has a report."""
        return None

    @property
    def items(self) -> tuple[str, ...]:
        """The names of its items, for load()."""
        return tuple(self._info.items)

    @property
    def files(self) -> tuple[str, ...]:
        """The names of its attached files, for file()."""
        return tuple(self._info.files)

    def load(self, item: str) -> Any:
        """What was saved for `item`, with new arrays of the framework that they came from.

        An object of a class that is not registered comes as its parts, such as a dict of fields.
        """
        with self._open_item(item) as reader:
            return objects.read(reader)

    def file(self, name: StrPath) -> Path:
        """The path of an attached file or of ITEM.safetensors, once it passes its checksums.

        From a store it is downloaded, into a temporary folder that lasts as long as the process.
        """
        place = self._current()._verified(name)
        return lasting_copy(place, self._info.id) if isinstance(place, Url) else place

    def score(
        self, metrics: Mapping[str, SupportsFloat] | None = None, /, **more: SupportsFloat
    ) -> None:
        """Records late scores, as in `score(bleu=31.2)` or `score({"eval/loss": 0.3})`.

        All are recorded or none, and the next prune takes them into account. Raises if the step has
        been overwritten since.
        """
        scores = arguments.scores(metrics) | arguments.scores(more)
        self._in_run()._handle.score(scores)
        self._add_metrics(scores)

    def pin(self) -> None:
        """Exempts it from retention."""
        self._set_pin(True)

    def unpin(self) -> None:
        """Makes it subject to retention again."""
        self._set_pin(False)

    def export(
        self,
        dest: StrPath,
        *,
        item: str | None = None,
        dtype: Any = None,
        max_shard_size: int | str | None = None,
        exclude: Patterns = (),
    ) -> Location:
        """Writes a model folder at `dest`, as Run.export() does, and returns its path."""
        options = arguments.export_options(item, dtype, max_shard_size, exclude)
        self._current()._handle.export(dest, options)
        return location(dest)

    @property
    def _place(self) -> Place:
        return place_of(self._info.path)

    def _in_run(self) -> Checkpoint:
        """As its run knows it, so that a score or a pin reaches the store and export_best."""
        return self._or_same(self._search_run() if self._search_run else None)

    def _current(self) -> Checkpoint:
        """Itself, or the store's copy once keep_local has taken its folder."""
        if not self.local or not (self.uploaded or self._search_run) or os.path.isdir(self):
            return self
        if self._search_run:
            return self._in_run()
        try:
            with _native.Run.open(self._place.parent, _native.options()) as run:
                return self._or_same(Checkpoint._of(run.find(self.step)))
        except FileNotFoundError:
            return self

    def _or_same(self, found: Checkpoint | None) -> Checkpoint:
        return found if found is not None and found._info.id == self._info.id else self

    def _verified(self, name: StrPath) -> Place:
        item, ending, rest = os.fspath(name).rpartition(".safetensors")
        if ending and not rest and item in self.items and (self._place / name).exists():
            with self._open_item(item):  # Which compares the header with the manifest.
                _native.verify(self._place / name, _native.options(), [])
        else:
            self._handle.verify_file(name)
        return self._place / name

    def _open_item(self, item: str | None) -> _native.Reader:
        return self._current()._handle.open_item(item)

    def _add_metrics(self, recorded: Mapping[str, float]) -> None:
        self._info = replace(self._info, metrics={**self._info.metrics, **recorded})

    def _set_pin(self, pinned: bool) -> None:
        self._in_run()._handle.pin(pinned)
        self._info = replace(self._info, pinned=pinned)

    def __fspath__(self) -> str:
        return self._info.path

    def __str__(self) -> str:
        """Its path, since libraries such as transformers turn a path into text with str()."""
        return escaped(self._info.path)

    def __deepcopy__(self, memo: object) -> Checkpoint:
        """Itself, since it never changes."""
        return self

    def __eq__(self, other: object) -> bool:
        if not isinstance(other, Checkpoint):
            return NotImplemented
        return (self.path, self._info.id) == (other.path, other._info.id)

    def __hash__(self) -> int:
        return hash((self.path, self._info.id))

    def __repr__(self) -> str:
        scores = "".join(f" {name}={value:.6g}" for name, value in self._info.metrics.items())
        pin = " pinned" if self.pinned else ""
        return f"<Checkpoint step={self.step}{escaped(scores)}{pin} path={self._info.path!r}>"


def stored_place(path: _native.Path) -> Place:
    """Where the bytes of `path` lie. In a store, a checkpoint's are in a folder named by its id."""
    place = place_of(path)
    parts = _IN_CHECKPOINT.fullmatch(place.text) if isinstance(place, Url) else None
    if parts is None:
        return place
    try:
        with _native.Checkpoint.open(parts["checkpoint"], _native.options()) as handle:
            folder = handle.describe().path
    except FileNotFoundError:
        return place
    is_resolved = f"{place}/".startswith(f"{folder}/")
    return place if is_resolved else place_of(folder + parts["rest"])
