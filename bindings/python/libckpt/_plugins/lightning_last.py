"""The files around Lightning's last checkpoint: what can take its place, and putting that there.

.last.ckpt.fit       says which fit it belongs to, even when it cannot be read itself
last.ckpt.previous   the one before it, unless another file holds the same step as it does
last.ckpt.damaged    what was in its place before a fallback

A store has no links, so there last.ckpt.previous is a second copy of the last.
"""

import itertools
import os
import shutil
from collections.abc import Callable, Mapping
from pathlib import Path
from typing import Any, TypeVar

from .. import _native
from .._native import logger
from .._state import nested
from .._stores import Place, Url, place_of
from .lightning_lineage import Lineage, Outline, read_outline

_P = TypeVar("_P", Path, Url)


def place(path: Any) -> Place:
    """To Lightning, "file://" is local too, and "~" has never been a folder of that name."""
    return place_of(os.path.expanduser(os.fspath(path).removeprefix("file://")))


def owner_record(last: Place) -> Place:
    return last.with_name(f".{last.name}.fit")


def temporary_name(last: Path) -> Path:
    return last.with_name(f".{last.name}.new")


def _previous(last: Place) -> Place:
    return last.with_name(f"{last.name}.previous")


def _may_replace(last: Place, file: Place) -> bool:
    """Whether a search for substitutes of `last` looks at `file`."""
    named = file.suffix == last.suffix and not file.name.startswith(".")
    return file == _previous(last) or (named and file.parent == last.parent and file != last)


class Fit:
    """What the plug-in knows of the running fit. It does nothing until `lineage` is set."""

    def __init__(self, keep_previous: bool) -> None:
        self.lineage: Lineage | None = None
        self._keep_previous = keep_previous
        self._lasts: set[Place] = set()
        self._recorded: dict[Place, Lineage] = {}
        self._newest: tuple[Place, int] | None = None  # A resumable file, and its step.

    def claim(self, last: Place) -> None:
        """Records that `last` is about to be this fit's."""
        self._lasts.add(last)
        if self.lineage and (self._recorded.get(last) != self.lineage or not last.exists()):
            with nested.flatten(self.lineage.entries(last.name)) as flat:
                flat.save(owner_record(last), _native.options())
            self._recorded[last] = self.lineage

    def entries(self, file: Place) -> dict[str, Any]:
        """What to add to the checkpoint that is saved as `file`."""
        return self.lineage.entries(file.name) if self.lineage else {}

    def save(
        self, file: Place, checkpoint: Mapping[str, Any], write: Callable[[Place], None]
    ) -> None:
        outline = Outline.of(checkpoint) if self.lineage else None
        if not outline or not outline.resumable:
            write(file)
            return
        for last in map(place, outline.lasts):
            # A link is claimed before it moves, since its file may be deleted first.
            if last == file or last.is_symlink():
                self.claim(last)
        twinned = file in self._lasts and self._has_twin(file, outline.step)
        if not twinned:
            self._spare(file)
        write(file)
        if twinned:
            _previous(file).unlink(missing_ok=True)
        elif file not in self._lasts:
            self._newest = file, outline.step
        elif isinstance(file, Url) and self._keep_previous:
            write(_previous(file))

    def before_removal(self, file: Place) -> None:
        if file in self._lasts:
            self._lasts.remove(file)
            _previous(file).unlink(missing_ok=True)
            owner_record(file).unlink(missing_ok=True)
        elif not file.is_symlink():
            self._spare(file)

    def _has_twin(self, last: Place, step: int) -> bool:
        if not self._newest:
            return False
        file, its_step = self._newest
        return its_step == step and _may_replace(last, file) and file.exists()

    def _spare(self, file: Place) -> None:
        """Gives `file` a second name, if it is a last checkpoint or one is a link to it."""
        if isinstance(file, Url):
            return
        for last in self._lasts:
            if not (self._keep_previous and file.exists() and last.resolve() == file.resolve()):
                continue
            # Dropping the older one first keeps the peak use of the disk at two files.
            _previous(last).unlink(missing_ok=True)
            try:
                os.link(file.resolve(), _previous(last))
            except OSError as error:
                self._keep_previous = False
                logger.warning(
                    "%s: cannot keep the checkpoint before it as a hard link (%s), so a fit may "
                    "have nothing to fall back on; have ModelCheckpoint keep more files",
                    last,
                    error.strerror,
                )


def substitutes(last: Place) -> list[tuple[str, int]]:
    """The name and step of each other checkpoint of the fit that wrote `last`, newest first."""
    own, record = read_outline(last), read_outline(owner_record(last))
    lineage = record.lineage if record else None
    if own and not (lineage and lineage.includes(own)):  # The record is lost, or another fit's.
        lineage = own.lineage

    def belongs(file: Place, outline: Outline) -> bool:
        if lineage:
            # An average or a conversion of a checkpoint has its id too, but not its name.
            as_saved = file.name == outline.name or file == _previous(last)
            return as_saved and lineage.includes(outline)
        # A file without an id vouches only for those that its ModelCheckpoints were keeping.
        listed = own and file.name in map(os.path.basename, own.kept) and outline.step <= own.step
        return bool(listed) and not outline.lineage

    found = []
    for file in last.parent.iterdir():
        looked_at = _may_replace(last, file) and not file.is_symlink() and file != last.resolve()
        outline = read_outline(file) if looked_at and file.is_file() else None
        if outline and outline.resumable and belongs(file, outline):
            found.append((outline.step, outline.epoch, file != _previous(last), file.name))
    return [(name, step) for step, _, _, name in sorted(found, reverse=True)]


def replace_damaged(last: Place, sound: Place) -> Place | None:
    """Makes `last` hold what `sound` does, and returns where its damaged bytes now are.

    At no moment is there no `last`, since Lightning would take that for a fresh start.
    """
    if isinstance(last, Path):
        return _replace_in_folder(last, Path(sound))
    assert isinstance(sound, Url)
    last.copy_to(aside := _free_name(last))
    sound.copy_to(last)
    return aside


def _replace_in_folder(last: Path, sound: Path) -> Path | None:
    linked, aside, new = last.is_symlink(), None, temporary_name(last)
    if not linked:
        shutil.copyfile(last, aside := _free_name(last))
        _native.sync(aside)
    elif (target := last.resolve()).exists():
        aside = (
            target.rename(_free_name(target)) if target.parent == last.parent.resolve() else target
        )
    if linked and sound == _previous(last):
        sound = _take_name_back(sound, last)
    new.unlink(missing_ok=True)
    if linked and sound != _previous(last):
        new.symlink_to(sound.name)
        os.utime(sound)  # Of several last checkpoints, Lightning takes the one written last.
    else:
        shutil.copyfile(sound, new)
    _native.sync(new)
    new.replace(last)
    _native.sync(last)
    return aside


def _free_name(file: _P) -> _P:
    endings = itertools.chain([""], (f"-{number}" for number in itertools.count(2)))
    names = (file.with_name(f"{file.name}.damaged{ending}") for ending in endings)
    return next(name for name in names if not name.exists() and not name.is_symlink())


def _take_name_back(previous: Path, last: Path) -> Path:
    """The ModelCheckpoint that is stored in `previous` has that name as its best or only file."""
    outline = read_outline(previous)
    former = last.with_name(outline.name) if outline and outline.name else last
    return previous if os.path.lexists(former) else previous.rename(former)
