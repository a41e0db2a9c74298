"""What a Run does with the checkpoints that it has: finding, scoring, pruning and copying them."""

from __future__ import annotations

from collections.abc import Iterable, Mapping
from dataclasses import dataclass
from typing import Any, Literal, SupportsFloat

from .. import _native
from .._files.checkpoint import Checkpoint, StrPath
from .._native import Score
from .._native import constants as c
from .._state import arguments
from .._state.arguments import Mode, Patterns, StepChoice
from .._stores import Location, location
from .evaluation import Evaluator, score_each

_Action = Literal["keep", "strip", "drop"]
_Off = Literal["off"]
Unscored = Literal["wait", "keep", "drop"]

_ACTIONS: dict[int, _Action] = {
    c.ACTION_KEEP: "keep",
    c.ACTION_STRIP: "strip",
    c.ACTION_DROP: "drop",
}


@dataclass(frozen=True)
class Verdict:
    """What a prune does with one checkpoint, and why. To strip is to delete its training state."""

    __module__ = "libckpt"

    checkpoint: Checkpoint
    action: _Action
    reason: str
    bytes_freed: int

    @classmethod
    def _of(cls, verdict: _native.Verdict) -> Verdict:
        checkpoint = Checkpoint._of(verdict.checkpoint)
        return cls(checkpoint, _ACTIONS[verdict.action], verdict.reason, verdict.bytes_freed)


class Catalog:
    """The methods of Run that one rank may call alone."""

    _handle: _native.Run

    def checkpoints(self) -> list[Checkpoint]:
        """The usable checkpoints, oldest first. Each of the others is logged as a warning."""
        usable = []
        for verdict in self._handle.plan():
            checkpoint = Checkpoint._of(verdict.checkpoint)
            if problem := checkpoint._info.problem:
                _native.logger.warning("%s; step %d is passed over", problem, checkpoint.step)
            else:
                usable.append(checkpoint)
        return usable

    def latest(self) -> Checkpoint | None:
        """The newest checkpoint that is not visibly damaged; None if the run has none."""
        return find(self._handle, c.LATEST)

    def best(self) -> Checkpoint | None:
        """The best checkpoint by the run's metric, or else the stored one; None if none ranks."""
        return find(self._handle, c.BEST)

    def top(self, k: int) -> list[Checkpoint]:
        """The `k` best checkpoints, ranked as by best(), best first. There may be fewer."""
        handles = self._handle.select(c.SELECT_BEST, arguments.optional_positive("k", k))
        return list(map(Checkpoint._of, handles))

    def last(self, n: int) -> list[Checkpoint]:
        """The `n` newest usable checkpoints, newest first. There may be fewer."""
        handles = self._handle.select(c.SELECT_LAST, arguments.optional_positive("n", n))
        return list(map(Checkpoint._of, handles))

    def evaluate(self, fn: Evaluator, metric: str | None = None) -> dict[int, dict[str, float]]:
        """Scores each checkpoint that lacks `metric`, oldest first, and gives the scores by step.

        `metric` is by default the run's. `fn(checkpoint)` returns its value, or a dict of scores,
        which is recorded at once. A checkpoint that is pruned or overwritten meanwhile is skipped,
        and new ones are left for the next call.
        """
        with _native.Evaluation(self._handle, metric or None) as evaluation:
            return score_each(evaluation, fn)

    def history(self) -> list[Score]:
        """Every score in the order recorded, those of deleted checkpoints too."""
        return self._handle.history()

    def prune(
        self,
        *,
        dry_run: bool = False,
        rewound: bool = False,
        keep_last: int | _Off | None = None,
        keep_best: int | _Off | None = None,
        metric: str | None = None,
        mode: Mode | None = None,
        also: Iterable[Mapping[str, Any]] = (),
        keep_every: int | _Off | None = None,
        keep_hours: float | _Off | None = None,
        keep_training: int | _Off | None = None,
        max_bytes: float | str | None = None,
        unscored: Unscored | None = None,
    ) -> list[Verdict]:
        """Deletes what the run's rules, or else the stored ones, do not keep, and says why.

        Each keyword overrides only its own rule, for this call; "off" disables that rule. With
        `rewound`, it also deletes the checkpoints that rewinds have moved aside, unless pinned.
        """
        overrides = arguments.policy(
            overriding=True,
            keep_last=keep_last,
            keep_best=keep_best,
            metric=metric,
            mode=mode,
            also=also,
            keep_every=keep_every,
            keep_hours=keep_hours,
            keep_training=keep_training,
            max_bytes=max_bytes,
            unscored=unscored,
        )
        flags = (c.PRUNE_DRY_RUN if dry_run else 0) | (c.PRUNE_REWOUND if rewound else 0)
        return list(map(Verdict._of, self._handle.prune(overrides, flags)))

    def pin(self, step: StepChoice) -> None:
        """Exempts a checkpoint from retention."""
        self._find_step(step).pin()

    def unpin(self, step: StepChoice) -> None:
        """Makes a checkpoint subject to retention again."""
        self._find_step(step).unpin()

    def score(
        self,
        step: StepChoice,
        metrics: Mapping[str, SupportsFloat] | None = None,
        /,
        **more: SupportsFloat,
    ) -> None:
        """Records late scores for a checkpoint, as Checkpoint.score() does."""
        self._find_step(step).score(metrics, **more)

    def export(
        self,
        dest: StrPath,
        step: StepChoice = "best",
        item: str | None = None,
        dtype: Any = None,
        max_shard_size: int | str | None = None,
        *,
        exclude: Patterns = (),
    ) -> Location:
        """Writes one item and the attached files as a model folder at `dest`, and returns that.

        `item` is by default "model", or else the only one that is weights. `dtype`, a name or a
        framework's dtype, casts the floats, and files that match `exclude` are left out. `dest`
        must be new, empty or an earlier export.
        """
        options = arguments.export_options(item, dtype, max_shard_size, exclude)
        self._handle.export(arguments.step_choice(step), dest, options)
        return location(dest)

    def push(self) -> int:
        """Uploads the checkpoints that `remote` lacks, and counts them. Nothing is deleted."""
        return self._handle.push()

    def pull(self) -> int:
        """Downloads the checkpoints that the folder lacks, and counts them. Nothing is deleted."""
        return self._handle.pull()

    def _find_step(self, step: StepChoice) -> Checkpoint:
        return Checkpoint._of(self._handle.find(arguments.step_choice(step)))


def find(handle: _native.Run, choice: int) -> Checkpoint | None:
    try:
        return Checkpoint._of(handle.find(choice))
    except FileNotFoundError:
        return None
