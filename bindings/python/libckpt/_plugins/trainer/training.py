"""The run behind one call of Trainer.train(), and its saves."""

import contextlib
import json
import math
import numbers
import weakref
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from transformers import EarlyStoppingCallback, TrainerState, TrainingArguments

from ..._files.checkpoint import Checkpoint
from ..._native import Group, local_path, logger
from ..._native import constants as c
from ..._native.errors import Error, invalid
from ..._run.run import Run, _IfExists
from ..._run.saving import SaveContents
from ..._state.groups import group_of
from ..._state.modules import unwrap
from ..._stores import place_of
from ..trainer_folders import STATE, generator_files, update_export_best
from . import best, frozen_layers, start, weights
from .options import Ranking, keeping_best, ranking_of, run_options
from .start import MANIFEST, Start
from .tiers import Tiers, check_end_is_stored, upload_backlog, warn_of_stock_checkpoints

_TRAINING_FILES = ("optimizer.pt", "scheduler.pt", "scaler.pt", "training_args.bin", STATE)
_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "_compilation_time")


class _Run(Run):
    """Declares which of the files in its staged saves are training state."""

    training_files: tuple[str, ...] = ()
    staged: "weakref.ref[SaveContents]"  # Of the save in progress, whose memory it must not keep.

    def _contents(self, *arguments: Any, **keywords: Any) -> SaveContents:
        contents = super()._contents(*arguments, **keywords)
        for name in self.training_files:
            contents.attach(name, None, c.ITEM_TRAINING)
        self.staged = weakref.ref(contents)
        return contents

    def regroup(self, model: Any, folder: Path, group: Group) -> None:
        """Collective. In an incremental run, has the staged save write the weights in `folder`."""
        if self._watcher and (contents := self.staged()):
            items = frozen_layers.take_model(model, folder, self._watcher) if self.rank == 0 else {}
            contents.add_from_rank_0(items, group)


class Training:
    """All ranks make the same calls. Rank 0 reads the folder, and tells the others its findings."""

    def __init__(self, keywords: Mapping[str, Any], args: TrainingArguments) -> None:
        self._args, self._options = args, run_options(keywords, args)
        self.limit = args.save_total_limit
        self._rewind = bool(keywords.get("rewind"))
        self._ranking = ranking_of(args)
        self._processes = None if args.world_size > 1 else False
        self._group = group_of(self._processes)
        self._has_cadence = bool(self._options.keys() & {"save_every_steps", "save_every_seconds"})
        self._tiers = self._tiers_at(local_path(args.output_dir))
        self._to_rewind: list[int] = []  # The steps in the store that the next save moves aside.
        self._ranked: dict[int, float] | None = None  # On rank 0.
        self._start = Start()
        self._run: _Run | None = None
        self._opened_with: dict[str, Any] = {}
        self._keeps_best = False
        self._has_stock_checkpoints = False
        self._has_warned = False
        self._has_saved = False
        self._is_finished = False  # Nothing has been saved since _finish().
        self._own_step: int | None = None  # Of the checkpoint that was last saved or resumed.
        self._on_rank_0(lambda: start.mark_as_run(self._tiers.folder))

    def find_start(self, resume: Any, callbacks: Iterable[Any]) -> str | None:
        """The verified checkpoint that `resume_from_checkpoint` stands for."""
        if resume is True:
            self._start = Start(*self._on_rank_0(lambda: start.newest(self._tiers, self._args)))
        elif resume is not None and resume is not False:
            place = place_of(resume)
            found = self._on_rank_0(lambda: start.named(place, self._tiers, self._args))
            self._start = Start(*found)
        for each in _stoppers(callbacks) if self._start.path else ():
            each.early_stopping_patience_counter = self._start.waited
        return self._start.path

    def is_over(self, callbacks: Iterable[Any]) -> bool:
        """Whether training had ended when the checkpoint that it resumes was saved."""
        limits = (each.early_stopping_patience for each in _stoppers(callbacks))
        has_stopped = any(0 < limit <= self._start.waited for limit in limits)
        return has_stopped or 0 < self._args.max_steps <= self._start.step

    def begin(self, folder: Path, state: TrainerState) -> None:
        """Fails now, before the first step, if `folder` cannot take the saves that will come."""
        # auto_find_batch_size begins again, below what it has saved itself.
        step, rewind = state.global_step, self._rewind or self._run is not None
        if self._run is not None:
            self._wait_for_uploads()  # So that no checkpoint changes its tier meanwhile.
        self._tiers = tiers = self._tiers_at(folder)
        self._ranked, self._is_finished = None, False
        self._on_rank_0(lambda: _make_way_for_trials(self._options.get("remote"), tiers))
        if self._args.save_strategy != "no" or self._has_cadence:
            self._to_rewind = self._on_rank_0(
                lambda: start.clear_the_way(tiers, step, self._start, rewind)
            )
        elif self._group.rank == 0 and (tiers.remote or self._options.get("export_best")):
            logger.warning(
                'save_strategy is "no", so nothing that is trained now will be uploaded or '
                "exported; choose another, or give save_every_steps"
            )
        self._has_stock_checkpoints = self._on_rank_0(
            lambda: any(each.layout == "trainer" for each in tiers.checkpoints())
        )
        self._own_step = step if self._start.path else None
        self._resume_best(state)
        run = self._open()
        if tiers.remote and self._has_stock_checkpoints:
            self._on_rank_0(lambda: warn_of_stock_checkpoints(run))

    def __enter__(self) -> "Training":
        return self

    def __exit__(self, kind: object, *exception: object) -> None:
        """Waits for the uploads. Their failure hides no exception that is on its way."""
        if self._run is None:
            return
        if kind is not None:
            self._run.__exit__(kind, *exception)
            return
        with self._run._handle:
            self._finish()

    def is_due(self, step: int) -> bool:
        if self._to_rewind:  # A later save would leave those of the steps before it.
            return True
        return self._has_cadence and step != self._own_step and self._open().should_save(step)

    def any_rank(self, wish: bool) -> bool:
        with self.together("a step"):
            return b"\1" in self._group.gather(bytes([wish]))

    def together(self, call: str) -> contextlib.AbstractContextManager[None]:
        """A block whose exception on one rank is raised on all."""
        return self._group.collective(call)

    def path_of(self, step: int) -> Path:
        return self._tiers.path_of(step)

    def save(self, model: Any, state: TrainerState, write: Callable[[Path], None]) -> None:
        """Commits what `write` puts into checkpoint-N of the folder that it is given."""
        step, scores = state.global_step, self._scores(state)
        final, again = self.path_of(step), step == self._own_step
        existed, is_ours = self._on_rank_0(lambda: (final.exists(), (final / MANIFEST).exists()))
        if again and existed and not is_ours:
            return  # It is a stock Trainer's, and no step has been made since it was resumed.
        winner, run = self._choose_best(state, scores), self._open()
        replacing, rewind = again or step in self._to_rewind, bool(self._to_rewind)
        if_exists: _IfExists = "overwrite" if replacing else "error"
        with run.stage(step, None, scores, (), if_exists, rewind=rewind) as folder:
            with self.together("a save"):
                write(folder)
            state.best_model_checkpoint = winner
            with self.together("a save"):
                if run.rank == 0:
                    _check_written(folder, final, existed)
                    _lift(folder / final.name)
                    state.save_to_json(str(folder / STATE))
                run.regroup(model, folder, self._group)
        self._own_step, self._to_rewind = step, []
        self._has_saved, self._is_finished = True, False
        if self._has_stock_checkpoints and self._options.get("durable", True):
            self._on_rank_0(lambda: _prune_stock_checkpoints(run, winner))

    def complete(self, model: Any, staging: Path, step: int) -> None:
        """Adds to what Trainer has written."""
        folder = staging / self.path_of(step).name
        if self._group.rank != 0 or not folder.is_dir():
            return
        name = weights.save_outside_adapter(unwrap(model), folder)
        if name and not self._has_warned:
            self._has_warned = True
            logger.warning(
                'training changes "%s", which is no part of the adapter; checkpoints and exports '
                "hold such tensors in %s, which a resume loads and from_pretrained() does not, so "
                "list their layers in modules_to_save",
                name,
                weights.OUTSIDE_ADAPTER,
            )

    def check_unchanged(self, step: int) -> None:
        self._on_rank_0(lambda: _check_unchanged(self.path_of(step)))

    def verify_best(self, state: TrainerState) -> None:
        """Points `state` at the best checkpoint that passes its checksums."""
        self._finish()  # After an upload, keep_local may delete the copy that is being loaded.
        state.best_model_checkpoint, state.best_metric, state.best_global_step = self._on_rank_0(
            lambda: best.verified(self._tiers, self._ranking, state)
        )

    def _on_rank_0(self, job: Callable[[], Any]) -> Any:
        with self.together("a look at the run"):
            mine = json.dumps(job(), default=float).encode() if self._group.rank == 0 else b""
            return json.loads(self._group.gather(mine)[0])

    def _finish(self) -> None:
        """Leaves the store and export_best up to date, even if this training has saved nothing."""
        if (run := self._run) is None or self._is_finished:
            return
        self._wait_for_uploads()
        self._on_rank_0(lambda: self._catch_up(run))
        self._is_finished = True

    def _catch_up(self, run: Run) -> None:
        if self._tiers.remote and not self._has_saved:
            # A resume through the shared handle would need all ranks.
            with Run(self._tiers.folder, group=False, **self._opened_with) as alone:
                upload_backlog(alone)
        if export := self._opened_with.get("export_best"):
            update_export_best(run)
            if self._has_saved and not export.exists():
                logger.warning("nothing was exported to %s, since no checkpoint has ranked", export)
        if self._tiers.remote and self._has_stock_checkpoints:
            check_end_is_stored(run)

    def _wait_for_uploads(self) -> None:
        """Only rank 0 has any, and the others are to hear how they have ended."""
        if self._run is not None and self._tiers.remote:
            with self.together("waiting for uploads"):
                self._run.wait()

    def _trial_of(self, folder: Path) -> Path:
        return folder.relative_to(local_path(self._args.output_dir))

    def _tiers_at(self, folder: Path) -> Tiers:
        """Each trial of a search has a run of its own, below the URL as below output_dir."""
        remote = self._options.get("remote")
        return Tiers(folder, remote and str(place_of(remote) / self._trial_of(folder)))

    def _open(self) -> _Run:
        options = dict(self._options)
        # A keep_best rule stops all deletion until a checkpoint ranks, so this one waits for that.
        if self._ranking and self._keeps_best:
            options = keeping_best(options, self._ranking)
        if export := options.get("export_best"):
            options["export_best"] = local_path(export) / self._trial_of(self._tiers.folder)
        options["remote"] = self._tiers.remote
        if self._run is None or options != self._opened_with:
            with self.together("opening the run"):
                if self._run is not None:
                    self._run._close_leaving_uploads()
                self._run = _Run(self._tiers.folder, group=self._processes, **options)
            self._run.training_files = (*_TRAINING_FILES, *generator_files(self._args))
            self._opened_with = options
        return self._run

    def _scores(self, state: TrainerState) -> dict[str, float]:
        """What the evaluations of this very step have given."""
        scores = {
            name: float(value)
            for entry in state.log_history
            if entry.get("step") == state.global_step
            for name, value in entry.items()
            if name.startswith("eval_") and not name.endswith(_TIMINGS)
            if isinstance(value, numbers.Real)
        }
        if self._ranking and state.best_global_step == state.global_step:
            scores[self._ranking.metric] = float(state.best_metric)  # A subclass may not log it.
        return scores

    def _resume_best(self, state: TrainerState) -> None:
        """If the best has been lost, later evaluations compete with the best that is left."""
        state.best_model_checkpoint = self._start.best
        state.best_model_checkpoint = chosen = self._choose_best(state, {})
        if not (lost := self._start.lost_best) or (by := self._ranking) is None:
            return
        state.best_global_step = step = best.step_of(chosen)
        state.best_metric = self._on_rank_0(
            lambda: None if step is None else self._ranked_steps(by).get(step)
        )
        if self._group.rank == 0 and step != best.step_of(lost):
            instead = f"the best is now {chosen}" if chosen else "no other has a score yet"
            logger.warning("the best checkpoint, %s, is gone; %s", lost, instead)

    def _choose_best(self, state: TrainerState, scores: Mapping[str, float]) -> Any:
        if (by := self._ranking) is None:
            return state.best_model_checkpoint

        def choose() -> tuple[str | None, bool]:
            steps = self._ranked_steps(by)
            if not math.isnan(scores.get(by.metric, math.nan)):
                steps[state.global_step] = scores[by.metric]
            return best.choose(self._tiers, by, state, steps), bool(steps)

        path, any_ranks = self._on_rank_0(choose)
        self._keeps_best |= any_ranks
        return path

    def _ranked_steps(self, by: Ranking) -> dict[int, float]:
        """A store is asked only once, so that no save waits for it. The best is never pruned."""
        if self._ranked is None or not self._tiers.remote:
            found = best.ranked(self._tiers, by)
            self._ranked = {step: found[step] for step in found if step not in self._to_rewind}
        return self._ranked


def _make_way_for_trials(remote: str | None, trial: Tiers) -> None:
    """A file:// store makes its own folder, but takes a missing parent for a missing mount."""
    if remote and remote.startswith("file:///") and trial.remote != str(place_of(remote)):
        Path(remote.removeprefix("file://")).mkdir(exist_ok=True)


def _stoppers(callbacks: Iterable[Any]) -> list[Any]:
    return [each for each in callbacks if type(each) is EarlyStoppingCallback]


def _check_written(folder: Path, final: Path, existed: bool) -> None:
    if not (folder / final.name / STATE).exists() or (final.exists() and not existed):
        raise invalid(
            f"{final} is not saved: this Trainer writes it, or a part of it, without asking "
            "_get_output_dir() for its folder, so the save cannot be atomic; use RetentionCallback "
            "in place of CheckpointMixin"
        )
    if strays := sorted(each.name for each in folder.iterdir() if each.name != final.name):
        raise invalid(
            f"{final} is not saved: this Trainer writes {strays[0]} beside it, where it would be "
            "lost; write that in a callback's on_save() instead"
        )


def _lift(folder: Path) -> None:
    for each in list(folder.iterdir()):
        each.rename(folder.parent / each.name)
    folder.rmdir()


def _check_unchanged(path: Path) -> None:
    """Callbacks write into a checkpoint after its commit, and may replace one of its files."""
    try:
        Checkpoint(path)
    except Error as error:
        if error.status == "damaged":
            raise invalid(
                f"{error}; a callback or subclass has changed it since it was saved: write such "
                "files in save_model() instead"
            ) from error


def _prune_stock_checkpoints(run: Run, winner: str | None) -> None:
    """A save neither ranks nor prunes other tools' checkpoints, but these are this training's."""
    try:
        plan = run._handle.plan()
        losers = [Checkpoint._of(each.checkpoint) for each in plan if each.action != c.ACTION_KEEP]
        if not losers:
            return
        # Unlike a save, a prune would also take what only an earlier launch's rules keep.
        allowed = {
            each.step for each in losers if f"checkpoint-{each.step}" != Path(winner or "").name
        }
        verdicts = run.prune(dry_run=True)
        if all(each.action == "keep" or each.checkpoint.step in allowed for each in verdicts):
            run.prune()
    except Error as error:
        logger.warning("the checkpoint is saved, but pruning failed: %s", error)
