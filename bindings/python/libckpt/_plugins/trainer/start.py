"""Where a Trainer starts: the verified checkpoint that it resumes, and what stands in its way."""

import re
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

from transformers import TrainerState, TrainingArguments

from ..._files.checkpoint import Checkpoint
from ..._native import logger
from ..._native.errors import Error, failure
from ..._stores import Place, Url
from ..trainer_folders import STATE, generator_files, move_aside, resume_problem
from . import best
from .tiers import Tiers, damage

MANIFEST = "ckpt.json"


class Start(NamedTuple):
    path: str | None = None
    step: int = 0
    waited: int = 0  # The evaluations without progress that early stopping has counted.
    passed_over: Collection[int] = ()  # The steps of the later checkpoints.
    best: str | None = None  # Where the best checkpoint that it records is now, if anywhere.
    lost_best: str | None = None  # Or else where that was.


def mark_as_run(folder: Path) -> None:
    """save_model() and a push write the model into output_dir, which Run would then refuse."""
    if any(folder.glob("model.safetensors*")) and not (folder / MANIFEST).exists():
        (folder / ".ckpt").mkdir(exist_ok=True)


def newest(tiers: Tiers, args: TrainingArguments) -> Start:
    """The newest checkpoint that passes its checksums, and that training can go on from."""
    found = tiers.checkpoints()
    problems: dict[int, str] = {}
    _refuse_links(tiers.folder, found[0].step if found else -1)
    for checkpoint in found:
        if checkpoint.local or checkpoint._info.problem:
            problem = tiers.fetch(checkpoint) or _lack(checkpoint, args)
        else:  # What cannot be resumed is not worth a download.
            problem = _lack(checkpoint, args) or tiers.fetch(checkpoint)
        if problem is None:
            for each in problems.values():
                logger.warning("%s; resuming from step %d", each, checkpoint.step)
            path = tiers.path_of(checkpoint.step).absolute()
            _warn_if_inexact(path, args)
            return _start_at(path, path, tiers)._replace(passed_over=list(problems))
        problems[checkpoint.step] = problem
    # A stock Trainer that is killed in its first save leaves a folder with neither.
    files = (tiers.path_of(each.step) / name for each in found for name in (STATE, MANIFEST))
    if any(each.uploaded for each in found) or any(file.exists() for file in files):
        where = f"{tiers.folder} or {tiers.remote}" if tiers.remote else tiers.folder
        raise failure(
            "damaged",
            f"no checkpoint in {where} can be resumed; to start afresh, move them away: "
            + problems[found[0].step],
        )
    return Start(passed_over=list(problems))


def named(place: Place, tiers: Tiers, args: TrainingArguments) -> Start:
    """The checkpoint that the caller has chosen, which is sound or an error."""
    path = tiers.local_copy(place) if isinstance(place, Url) else place
    if problem := tiers.fetch_named(path):
        raise failure("damaged", problem)
    if not (path / STATE).exists():
        raise failure(
            "mismatch",
            f"{path} has no {STATE}, so training cannot go on from it; resume from another "
            "checkpoint, or load these weights with from_pretrained",
        )
    _warn_if_inexact(path, args)
    return _start_at(path, place, tiers)


def _start_at(path: Path, source: Place, tiers: Tiers) -> Start:
    state = TrainerState.load_from_json(str(path / STATE))
    now = best.locate(state, source, tiers)
    lost = None if now else state.best_model_checkpoint
    found = Start(str(path), state.global_step, best=now, lost_best=lost)
    match state.stateful_callbacks:
        case {"EarlyStoppingCallback": {"attributes": {"early_stopping_patience_counter": waited}}}:
            return found._replace(waited=waited)
    return found


def clear_the_way(tiers: Tiers, step: int, start: Start, rewind: bool) -> list[int]:
    """Moves aside the checkpoints from `step` on, which would otherwise fail a later save.

    Only a save can do that in a store. The result is the steps that wait there for one.

    Training makes an extra save for them after its first step.
    """
    _refuse_links(tiers.folder, step)
    later = [each for each in tiers.checkpoints() if each.step >= step]
    damaged, sound, stored = [], [], []
    for checkpoint in later:
        path = tiers.path_of(checkpoint.step).absolute()
        if start.path and checkpoint.local and path.samefile(start.path):
            continue
        may_go = rewind or checkpoint.step in start.passed_over
        if checkpoint.uploaded:
            if not may_go and not damage(checkpoint):
                raise _in_the_way(checkpoint, step)
            stored.append(checkpoint.step)
        elif damage(path):
            damaged.append(path)
        elif may_go:
            sound.append(path)
        else:
            raise _in_the_way(checkpoint, step)
    move_aside(damaged, "damaged")
    move_aside(sound, "rewound")
    return stored


def _in_the_way(checkpoint: Checkpoint, step: int) -> Error:
    return failure(
        "exists",
        f"training starts at step {step}, but {checkpoint.path} exists; pass "
        "resume_from_checkpoint=True, choose another output_dir"
        f"{' and remote' * checkpoint.uploaded}, or make the Trainer with rewind=True to move the "
        "later checkpoints aside",
    )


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
