"""Retention, an export of the best, and a safe resume for the folders that stock Trainer writes."""

import contextlib
import json
import os
import re
from pathlib import Path
from typing import Any

from transformers import TrainerCallback, TrainerState, TrainingArguments

from .._files.checkpoint import Checkpoint, StrPath
from .._native import constants as c
from .._native import local_path, logger, sync
from .._native.errors import Error, Excusing, failure, invalid
from .._run.run import Run
from .trainer_folders import (
    STATE,
    metric_of,
    move_aside,
    refuse_url_as_output_dir,
    resume_problem,
    update_export_best,
    why_not_whole,
)

_FOLDER = re.compile(r"checkpoint-(0|[1-9][0-9]*)")


def last_checkpoint(args: TrainingArguments) -> str | None:
    """The newest whole checkpoint in `args.output_dir`, for `resume_from_checkpoint`.

    Returns None if no save has ever finished. Raises if one has, but none is whole any more.
    """
    refuse_url_as_output_dir(args)
    folders = _folders(local_path(args.output_dir))
    for folder in folders:
        if not (problem := resume_problem(folder, args)):
            return str(folder)
        logger.warning("%s; not resuming from it", problem)
    if any((folder / STATE).exists() for folder in folders):
        raise failure(
            "damaged",
            f"no checkpoint in {args.output_dir} is whole ({resume_problem(folders[0], args)}); "
            "name one to resume from yourself, or move them away to start anew",
        )
    return None


last_checkpoint.__module__ = "libckpt.transformers"


class RetentionCallback(TrainerCallback):  # type: ignore[misc,unused-ignore]
    """After each save of a Trainer, syncs it, exports the best to `export`, and prunes.

    `rules` are the keywords of Run. With a `mode`, `metric` is by default `metric_for_best_model`.
    The checkpoint that Trainer considers its best is always kept, as is the exported one. To start
    at a step below a whole checkpoint, pass `rewind`, which moves the later ones aside.

    A half-written later step is moved to .ckpt/damaged-ID/ when training starts, except in a
    hyper-parameter search. The rules are stored as by a save, and the export is also updated when
    training ends.
    """

    __module__ = "libckpt.transformers"

    def __init__(
        self, *, export: StrPath | None = None, rewind: bool = False, **rules: Any
    ) -> None:
        if given := [name for name in ("remote", "keep_local") if rules.get(name) is not None]:
            raise invalid(
                f"RetentionCallback does not take {given[0]}, since only libckpt's own checkpoints "
                "are uploaded; give it to libckpt.transformers.Trainer instead"
            )
        if rules.get("incremental"):
            raise invalid(
                "RetentionCallback does not take incremental, since it does not write the "
                "checkpoints; give it to libckpt.transformers.Trainer instead"
            )
        self._export = None if export is None else local_path(export)
        self._rewind, self._rules = rewind, rules
        self._exported: Checkpoint | None = None
        self._run: Run | None = None

    def on_init_end(
        self, args: TrainingArguments, state: TrainerState, control: Any, **context: Any
    ) -> None:
        refuse_url_as_output_dir(args)

    def on_train_begin(
        self, args: TrainingArguments, state: TrainerState, control: Any, **context: Any
    ) -> None:
        refuse_url_as_output_dir(args)  # The callback may have been added later.
        if args.save_total_limit:
            raise invalid(
                "save_total_limit has Trainer delete what libckpt keeps; use keep_last instead"
            )
        if os.environ.get("CKPT_REMOTE") and args.should_save:
            logger.warning(
                "CKPT_REMOTE is set, but RetentionCallback uploads nothing; use "
                "libckpt.transformers.Trainer instead"
            )
        self._run = None
        # Bad rules fail before the first step.
        self._open(local_path(args.output_dir), args, not state.is_hyper_param_search).close()
        if args.should_save and not state.is_hyper_param_search:
            self._move_later_aside(args, state.global_step)

    def on_save(
        self, args: TrainingArguments, state: TrainerState, control: Any, **context: Any
    ) -> None:
        if args.world_size > 1:  # The other ranks may still be writing their files.
            args.distributed_state.wait_for_everyone()
        if args.should_save:
            with _warn_on_failure("pruning"):
                self._sync_export_and_prune(args, state)

    def on_train_end(
        self, args: TrainingArguments, state: TrainerState, control: Any, **context: Any
    ) -> None:
        if self._run is None and args.should_save and not state.is_hyper_param_search:
            self._run = self._open(local_path(args.output_dir), args)
        run, self._run = self._run, None
        if run is not None:
            with run:
                self._export_at_end(run, local_path(args.output_dir))

    def _open(self, folder: Path, args: TrainingArguments, exports: bool = True) -> Run:
        rules, theirs = dict(self._rules), metric_of(args)
        if (best := rules.pop("export_best", None)) is not None and exports:
            trial = folder.relative_to(local_path(args.output_dir))
            rules["export_best"] = local_path(best) / trial
        # Trainer guesses greater_is_better from the metric's name, and does not say when it has.
        if mode := rules.get("mode"):
            rules["metric"] = rules.get("metric") or theirs
        ranks = mode or self._export or best or rules.get("keep_best")
        if ranks and not (mode and rules["metric"]):
            raise invalid(
                'to rank checkpoints, give mode="min" or "max", and metric or metric_for_best_model'
            )
        opposite = "min" if args.greater_is_better else "max"
        if mode == opposite and rules["metric"] == theirs:
            raise invalid(
                f"mode is {mode!r} for {theirs}, but Trainer ranks it the other way; "
                f"set greater_is_better={not args.greater_is_better}"
            )
        return Run(folder, group=False, **rules)

    def _move_later_aside(self, args: TrainingArguments, step: int) -> None:
        """Trainer saves into an existing folder, where stale files would look like new ones."""
        later = [each for each in _folders(local_path(args.output_dir)) if _step_of(each) > step]
        # A resume skips those that cannot be resumed. A fresh start respects every finished save.
        complete = [
            each
            for each in later
            if not (resume_problem(each, args) if step else why_not_whole(each))
        ]
        if complete and not self._rewind:
            raise failure(
                "exists",
                f"training starts at step {step}, below {complete[0]}; resume from "
                "last_checkpoint(args), choose another output_dir, or pass rewind=True",
            )
        move_aside(complete, "rewound")
        move_aside([each for each in later if each not in complete], "damaged")

    def _sync_export_and_prune(self, args: TrainingArguments, state: TrainerState) -> None:
        root = local_path(args.output_dir)
        folder = _trial_folder(root, state) if state.is_hyper_param_search else root
        if self._run is None or self._run.path != folder.absolute():
            self._run = self._open(folder, args)  # It is kept, so that it warns only once.
        run = self._run
        newest = run.latest()
        if newest is None or newest.step != state.global_step:
            raise invalid(f"step {state.global_step} is not the newest whole one in {folder}")
        # Trainer syncs nothing, so a power cut could lose this one after the older are deleted.
        sync(newest.path)
        protected = [folder / Path(best).name] if (best := state.best_model_checkpoint) else []
        if self._export is not None and (winner := run.best()):
            protected.append(folder / f"checkpoint-{winner.step}")
            with _warn_on_failure("the export"):
                self._update_export(winner, Path(self._export, folder.relative_to(root)))
        _prune(run, {path.name for path in protected})

    def _export_at_end(self, run: Run, root: Path) -> None:
        """An earlier launch may have been killed between its last save and the export."""
        if self._rules.get("export_best") is not None:
            update_export_best(run)
        try:
            if self._export is not None and (winner := run.best()):
                trial = run.path.relative_to(root.absolute())
                self._update_export(winner, self._export / trial)
        except Error as error:
            logger.warning("%s may not hold the best checkpoint: %s", self._export, error)

    def _update_export(self, best: Checkpoint, dest: Path) -> None:
        if best != self._exported:
            best.export(dest)
            self._exported = best


def _warn_on_failure(job: str) -> Excusing:
    def warn(error: Exception) -> bool:
        logger.warning("%s failed, and is tried again after the next save: %s", job, error)
        return True

    return Excusing(warn)


def _prune(run: Run, protected: set[str]) -> None:
    with contextlib.ExitStack() as pins:
        for checkpoint in run.checkpoints():
            if f"checkpoint-{checkpoint.step}" in protected and not checkpoint.pinned:
                checkpoint.pin()
                pins.callback(checkpoint.unpin)
        run._handle.prune(None, c.PRUNE_AFTER_SAVE)


def _trial_folder(root: Path, state: TrainerState) -> Path:
    """No callback is told an unnamed trial's folder, so it is found by what was just saved."""
    if state.trial_name:
        return root / str(state.trial_name)
    ours = json.dumps([state.trial_params, state.log_history], sort_keys=True)
    files = root.glob(f"run-*/checkpoint-{state.global_step}/{STATE}")
    for file in sorted(files, key=os.path.getmtime, reverse=True):
        with contextlib.suppress(OSError, ValueError, KeyError):  # Other trials may be running.
            saved = json.loads(file.read_bytes())
            if json.dumps([saved["trial_params"], saved["log_history"]], sort_keys=True) == ours:
                return file.parents[1]
    raise failure("not_found", f"no folder in {root} is this trial's; name trials with hp_name")


def _folders(root: Path) -> list[Path]:
    """The folders that are named as checkpoints, whole or not, newest first."""
    named = [each for each in root.glob("*") if _FOLDER.fullmatch(each.name)]
    real = [each for each in named if each.is_dir() and not each.is_symlink()]
    return sorted(real, key=_step_of, reverse=True)


def _step_of(folder: Path) -> int:
    return int(folder.name.rpartition("-")[2])
