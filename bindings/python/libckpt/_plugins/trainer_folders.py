"""What both plug-ins know of Trainer's checkpoint folders: their names, state and moving aside."""

import contextlib
import errno
import os
import shutil
import uuid
from pathlib import Path

from transformers import TrainingArguments

from .._files.checkpoint import Checkpoint
from .._native import is_url, logger, sync
from .._native.errors import Error, invalid
from .._run.run import Run

STATE = "trainer_state.json"


def refuse_url_as_output_dir(args: TrainingArguments) -> None:
    """A new Trainer has made an empty folder of that name, which would hide the URL from now on."""
    if is_url(args.output_dir):
        with contextlib.suppress(OSError):
            os.removedirs(args.output_dir)
        raise invalid(
            "output_dir must be a local folder; give its URL to libckpt.transformers.Trainer as "
            "remote="
        )


def metric_of(args: TrainingArguments) -> str | None:
    name = args.metric_for_best_model
    return f"eval_{name.removeprefix('eval_')}" if name else None


def generator_files(args: TrainingArguments) -> list[str]:
    if args.world_size <= 1:
        return ["rng_state.pth"]
    return [f"rng_state_{rank}.pth" for rank in range(args.world_size)]


def why_not_whole(folder: Path) -> str | None:
    """Why `folder` is not a checkpoint, or None if it is one."""
    try:
        Checkpoint(folder)
    except Error as error:
        if error.status not in ("damaged", "not_found"):
            raise
        return str(error)
    return None


def resume_problem(folder: Path, args: TrainingArguments) -> str | None:
    """Why training cannot resume exactly from `folder`, if it cannot."""
    damage = why_not_whole(folder) or Checkpoint(folder)._info.training_problem
    if damage or args.save_only_model:
        return damage
    # Trainer resumes without any of these. DeepSpeed keeps the first two in global_step*.
    needed = [] if any(folder.glob("global_step*")) else ["*optimizer*", "scheduler.pt"]
    for pattern in (*needed, *generator_files(args)):
        if not any(folder.glob(pattern)):
            return f"{folder} has no {pattern.strip('*')}"
    return None


def update_export_best(run: Run) -> None:
    """For when no save has done it. A prune does, and this one keeps everything."""
    try:
        if run.latest():
            run.prune(keep_every=1, keep_training="off", max_bytes="off")
    except Error as error:
        logger.warning("export_best may not hold the best checkpoint: %s", error)


def move_aside(folders: list[Path], kind: str) -> None:
    name = f"{kind}-{uuid.uuid4().hex}"
    for folder in folders:
        aside = folder.parent / ".ckpt" / name
        if not aside.is_dir():
            aside.mkdir(parents=True)
            sync(aside)  # The new folder must outlast a power cut before anything moves into it.
        _move(folder, aside / folder.name)
        sync(aside)
        logger.warning("moved %s into %s, so that its step can be saved again", folder, aside)


def _move(folder: Path, target: Path) -> None:
    try:
        folder.rename(target)
    except OSError as error:
        if error.errno != errno.EXDEV:  # As an overlay says of a folder in a lower layer.
            raise
        copy = shutil.copytree(folder, target.with_name(f"partial-{target.name}"), symlinks=True)
        sync(copy)
        copy.rename(target)
        sync(target)
        (folder / STATE).unlink(missing_ok=True)  # Whatever a crash leaves is now incomplete.
        sync(folder)
        shutil.rmtree(folder)
