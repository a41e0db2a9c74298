"""Where a Trainer starts: the verified checkpoint that it resumes, and what stands in its way."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from transformers import TrainerState, TrainingArguments

from ..._files.checkpoint import Checkpoint
from ..._files.files import verify
from ..._native import logger
from ..._native.errors import Error, failure
from ..._run.run import Run
from ..trainer_folders import STATE, generator_files, move_aside, resume_problem

MANIFEST = "ckpt.json"


class Start(NamedTuple):
    path: str | None = None
    step: int = 0
    waited: int = 0  # The evaluations without progress that early stopping has counted.
    passed_over: Collection[str] = ()  # The names of the later checkpoints.


def mark_as_run(folder: Path) -> None:
    """save_model() and a push write the model into output_dir, which Run would then refuse."""
    if any(folder.glob("model.safetensors*")) and not (folder / MANIFEST).exists():
        (folder / ".ckpt").mkdir(exist_ok=True)


def newest(folder: Path, args: TrainingArguments) -> Start:
    """The newest checkpoint that passes its checksums, and that training can go on from."""
    found = all_in(folder)
    problems: dict[str, str] = {}
    _refuse_links(folder, found[0].step if found else -1)
    for checkpoint in found:
        problem = damage(checkpoint.path) or _lack(checkpoint, args)
        if problem is None:
            for each in problems.values():
                logger.warning("%s; resuming from step %d", each, checkpoint.step)
            _warn_if_inexact(checkpoint.path, args)
            return _start_at(checkpoint.path)._replace(passed_over=list(problems))
        problems[checkpoint.path.name] = problem
    # A stock Trainer that is killed in its first save leaves a folder with neither.
    if any((each.path / name).exists() for each in found for name in (STATE, MANIFEST)):
        raise failure(
            "damaged",
            f"no checkpoint in {folder} can be resumed; to start afresh, move them away: "
            + problems[found[0].path.name],
        )
    return Start(passed_over=list(problems))


def named(path: Path, args: TrainingArguments) -> Start:
    """The checkpoint that the caller has chosen, which is sound or an error."""
    verify(path)
    if not (path / STATE).exists():
        raise failure(
            "mismatch",
            f"{path} has no {STATE}, so training cannot go on from it; resume from another "
            "checkpoint, or load these weights with from_pretrained",
        )
    _warn_if_inexact(path, args)
    return _start_at(path)


def _start_at(path: Path) -> Start:
    state = TrainerState.load_from_json(str(path / STATE))
    match state.stateful_callbacks:
        case {"EarlyStoppingCallback": {"attributes": {"early_stopping_patience_counter": waited}}}:
            return Start(str(path), state.global_step, waited)
    return Start(str(path), state.global_step)


def damage(path: Path) -> str | None:
    """Reads all of a checkpoint, and says what is wrong with it. Other failures are raised."""
    try:
        verify(path)
    except Error as error:
        if error.status != "damaged":
            raise
        return str(error)
    return None


def clear_the_way(folder: Path, step: int, start: Start, rewind: bool) -> None:
    """Moves aside the checkpoints from `step` on, which would otherwise fail a later save."""
    _refuse_links(folder, step)
    later = [each for each in all_in(folder) if each.step >= step]
    damaged, sound = [], []
    for checkpoint in later:
        if start.path and checkpoint.path.samefile(start.path):
            continue
        if damage(checkpoint.path):
            damaged.append(checkpoint.path)
        elif rewind or checkpoint.path.name in start.passed_over:
            sound.append(checkpoint.path)
        else:
            raise failure(
                "exists",
                f"training starts at step {step}, but {checkpoint.path} exists; pass "
                "resume_from_checkpoint=True, choose another output_dir, or make the Trainer with "
                "rewind=True to move the later checkpoints aside",
            )
    move_aside(damaged, "damaged")
    move_aside(sound, "rewound")


def all_in(folder: Path) -> list[Checkpoint]:
    """In any condition, newest first."""
    with Run(folder, group=False) as run:
        return [Checkpoint._of(each.checkpoint) for each in reversed(run._handle.plan())]


def _refuse_links(folder: Path, step: int) -> None:
    """A run does not see them: a resume would drop their training, and a save would fail."""
    for path in folder.glob("checkpoint-*"):
        match = re.fullmatch(r"checkpoint-([0-9]+)", path.name)
        if match and int(match[1]) > step and path.is_symlink():
            raise failure(
                "wrong_format",
                f"{path} is a symlink, which is never taken for a checkpoint; put a copy in its "
                "place, or remove it",
            )


def _lack(checkpoint: Checkpoint, args: TrainingArguments) -> str | None:
    """What keeps an undamaged checkpoint from being resumed."""
    if checkpoint.layout == "trainer":
        return resume_problem(checkpoint.path, args)
    needed = [STATE] if args.save_only_model else [STATE, "optimizer.pt"]
    missing = [name for name in needed if name not in checkpoint.files]
    return f"{checkpoint.path} holds only weights: it has no {missing[0]}" if missing else None


def _warn_if_inexact(path: Path, args: TrainingArguments) -> None:
    """Trainer goes on without any of these, and does not warn."""
    names = ["optimizer.pt", "scheduler.pt", *generator_files(args)]
    if missing := [name for name in names if not (path / name).exists()]:
        logger.warning("%s has no %s, so the resume is not exact", path, ", ".join(missing))
