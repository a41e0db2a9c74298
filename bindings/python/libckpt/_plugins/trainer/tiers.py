"""A Trainer's checkpoints in its folder and its store. Trainer itself reads only local folders."""

import re
from pathlib import Path
from typing import Any, NamedTuple

from ..._files.checkpoint import Checkpoint
from ..._files.files import verify
from ..._native import constants as c
from ..._native import logger
from ..._native.errors import Error, failure, invalid
from ..._run.run import Run
from ..._stores import Url
from ..trainer_folders import move_aside

_CHECKPOINT_URL = re.compile(r"(?P<run>.+)/checkpoint-(?P<step>\d+)(/[0-9a-f]+)?", re.S)
_NOT_UPLOADED = "is a stock Trainer's, without checksums, so it is not uploaded to"


class Tiers(NamedTuple):
    """It only reads. A second handle that saved would displace the training's own."""

    folder: Path
    remote: str | None = None

    def open(self, **options: Any) -> Run:
        return Run(self.folder, remote=self.remote, group=False, **options)

    def path_of(self, step: int) -> Path:
        return self.folder / f"checkpoint-{step}"

    def step_of(self, path: Path) -> int | None:
        """None unless `path` is named as one of this folder's checkpoints."""
        name = re.fullmatch(r"checkpoint-([0-9]+)", path.name)
        return int(name[1]) if name and path.parent.resolve() == self.folder.resolve() else None

    def checkpoints(self) -> list[Checkpoint]:
        """In any condition, newest first."""
        with self.open() as run:
            return [Checkpoint._of(each.checkpoint) for each in reversed(run._handle.plan())]

    def fetch(self, checkpoint: Checkpoint) -> str | None:
        """Gets the folder a sound copy, or says what is damaged. Other failures are raised."""
        path = self.path_of(checkpoint.step)
        if checkpoint.local:
            if (problem := damage(path)) is None or not checkpoint.uploaded:
                return problem
            move_aside([path], "damaged")
        try:
            _download(self.open(), checkpoint.step)
        except Error as error:
            if error.status != "damaged":
                raise
            return str(error)
        return None

    def fetch_named(self, path: Path) -> str | None:
        """Like fetch(), for a path that may be another run's."""
        if (step := self.step_of(path)) is not None and (self.remote or not path.exists()):
            for checkpoint in self.checkpoints():
                if checkpoint.step == step:
                    return self.fetch(checkpoint)
        return damage(path)

    def local_copy(self, url: Url) -> Path:
        """Of the checkpoint at `url`: in the folder if it is this run's, and else in a cache."""
        store, step = run_and_step(url)
        return _download(self.open() if store == self.remote else Run(store, group=False), step)


def run_and_step(url: Url) -> tuple[str, int]:
    parts = _CHECKPOINT_URL.fullmatch(url.text)
    if parts is None:
        raise invalid("a URL to resume from must end in checkpoint-N")
    return parts["run"], int(parts["step"])


def upload_backlog(run: Run) -> None:
    """Gets the store what the folder keeps, as a save would have."""
    if ours := _backlog(run, "libckpt"):
        run.resume({}, ours[-1].step)  # Unlike a push, this has the store pruned too.
        run.wait()
        if _backlog(run, "libckpt"):  # Another folder was the last to write there.
            run.push()


def warn_of_stock_checkpoints(run: Run) -> None:
    for each in _backlog(run, "trainer"):
        logger.warning("%s %s %s", each.path, _NOT_UPLOADED, run.remote)


def check_end_is_stored(run: Run) -> None:
    """The store lacks the end of training if that is a stock Trainer's checkpoint."""
    if (stock := _backlog(run, "trainer")) and stock[-1] == run.latest():
        raise failure(
            "wrong_format",
            f"{stock[-1].path} {_NOT_UPLOADED} {run.remote}; train until the next save, or leave "
            "out remote",
        )


def _backlog(run: Run, layout: str) -> list[Checkpoint]:
    """The usable checkpoints that the run keeps and its store lacks, oldest first."""
    plan = run._handle.plan()
    kept = (Checkpoint._of(each.checkpoint) for each in plan if each.action != c.ACTION_DROP)
    usable = (each for each in kept if each.layout == layout and not each._info.problem)
    return [each for each in usable if each.local and not each.uploaded]


def _download(run: Run, step: int) -> Path:
    try:
        found = run.resume({}, step)
    finally:
        run._close_leaving_uploads()
    assert found is not None
    return Path(found.path)


def damage(path: Path | Checkpoint) -> str | None:
    """Reads all of a checkpoint, and says what is wrong with it. Other failures are raised."""
    try:
        verify(path)
    except Error as error:
        if error.status != "damaged":
            raise
        return str(error)
    return None
