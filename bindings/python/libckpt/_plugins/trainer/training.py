"""The run behind one call of Trainer.train(), and its saves."""

import contextlib
import json
import numbers
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path
from typing import Any

from transformers import EarlyStoppingCallback, TrainerState, TrainingArguments

from ..._files.checkpoint import Checkpoint
from ..._native import constants as c
from ..._native import local_path, logger
from ..._native.errors import Error, invalid
from ..._run.run import Run
from ..._run.saving import SaveContents
from ..._state.groups import group_of
from ..._state.modules import unwrap
from ..trainer_folders import STATE, generator_files
from . import best, start, weights
from .options import keeping_best, ranking_of, run_options
from .start import MANIFEST, Start

_TRAINING_FILES = ("optimizer.pt", "scheduler.pt", "scaler.pt", "training_args.bin", STATE)
_TIMINGS = ("_runtime", "_per_second", "_preparation_time", "_compilation_time")


class _Run(Run):
    """Declares which of the files in its staged saves are training state."""

    training_files: tuple[str, ...] = ()

    def _contents(self, *arguments: Any, **keywords: Any) -> SaveContents:
        contents = super()._contents(*arguments, **keywords)
        for name in self.training_files:
            contents.attach(name, None, c.ITEM_TRAINING)
        return contents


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
        self._folder = local_path(args.output_dir)
        self._start = Start()
        self._run: _Run | None = None
        self._opened_with: dict[str, Any] = {}
        self._keeps_best = False
        self._has_stock_checkpoints = False
        self._has_warned = False
        self._own_step: int | None = None  # Of the checkpoint that was last saved or resumed.
        self._on_rank_0(lambda: start.mark_as_run(self._folder))

    def find_start(self, resume: Any, callbacks: Iterable[Any]) -> str | None:
        """The verified checkpoint that `resume_from_checkpoint` stands for."""
        if resume is True:
            self._start = Start(*self._on_rank_0(lambda: start.newest(self._folder, self._args)))
        elif resume is not None and resume is not False:
            path = local_path(resume)
            self._start = Start(*self._on_rank_0(lambda: start.named(path, self._args)))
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
        self._folder = folder
        if self._args.save_strategy != "no" or self._has_cadence:
            self._on_rank_0(lambda: start.clear_the_way(folder, step, self._start, rewind))
        self._has_stock_checkpoints = self._on_rank_0(
            lambda: any(each.layout == "trainer" for each in start.all_in(folder))
        )
        self._own_step = step if self._start.path else None
        state.best_model_checkpoint = self._choose_best(state, {})
        self._open()

    def close(self) -> None:
        if self._run is not None:
            self._run.close()

    def is_due(self, step: int) -> bool:
        return self._has_cadence and step != self._own_step and self._open().should_save(step)

    def any_rank(self, wish: bool) -> bool:
        with self.together("a step"):
            return b"\1" in self._group.gather(bytes([wish]))

    def together(self, call: str) -> contextlib.AbstractContextManager[None]:
        """A block whose exception on one rank is raised on all."""
        return self._group.collective(call)

    def path_of(self, step: int) -> Path:
        return self._folder / f"checkpoint-{step}"

    def save(self, state: TrainerState, write: Callable[[Path], None]) -> None:
        """Commits what `write` puts into checkpoint-N of the folder that it is given."""
        step, scores = state.global_step, self._scores(state)
        final, again = self.path_of(step), step == self._own_step
        existed, is_ours = self._on_rank_0(lambda: (final.exists(), (final / MANIFEST).exists()))
        if again and existed and not is_ours:
            return  # It is a stock Trainer's, and no step has been made since it was resumed.
        winner, run = self._choose_best(state, scores), self._open()
        with run.stage(step, None, scores, (), "overwrite" if again else "error") as folder:
            with self.together("a save"):
                write(folder)
            state.best_model_checkpoint = winner
            if run.rank == 0:
                _check_written(folder, final, existed)
                _lift(folder / final.name)
                state.save_to_json(str(folder / STATE))
        self._own_step = step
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
        state.best_model_checkpoint, state.best_metric = self._on_rank_0(
            lambda: best.verified(self._folder, self._ranking, state)
        )

    def _on_rank_0(self, job: Callable[[], Any]) -> Any:
        with self.together("a look at the run"):
            mine = json.dumps(job(), default=float).encode() if self._group.rank == 0 else b""
            return json.loads(self._group.gather(mine)[0])

    def _open(self) -> _Run:
        options = dict(self._options)
        # A keep_best rule stops all deletion until a checkpoint ranks, so this one waits for that.
        if self._ranking and self._keeps_best:
            options = keeping_best(options, self._ranking)
        if export := options.get("export_best"):
            trial = self._folder.relative_to(local_path(self._args.output_dir))
            options["export_best"] = local_path(export) / trial
        if self._run is None or options != self._opened_with:
            self.close()
            with self.together("opening the run"):
                self._run = _Run(self._folder, group=self._processes, **options)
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

    def _choose_best(self, state: TrainerState, scores: Mapping[str, float]) -> Any:
        if (by := self._ranking) is None:
            return state.best_model_checkpoint
        path, any_ranks = self._on_rank_0(lambda: best.choose(self._folder, by, state, scores))
        self._keeps_best |= any_ranks
        return path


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
        allowed = {each.path.name for each in losers} - {Path(winner or "").name}
        verdicts = run.prune(dry_run=True)
        if all(each.action == "keep" or each.checkpoint.path.name in allowed for each in verdicts):
            run.prune()
    except Error as error:
        logger.warning("the checkpoint is saved, but pruning failed: %s", error)
