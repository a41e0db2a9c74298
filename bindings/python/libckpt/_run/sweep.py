"""Keeping the best checkpoints of many runs, and the leaderboard that says which."""

from __future__ import annotations

import json
from dataclasses import dataclass
from typing import Any, Literal

from .. import _native
from .._files.checkpoint import Checkpoint, StrPath
from .._native import constants as c
from .._native.escapes import escaped
from .._state import arguments
from .._state.arguments import Mode, Patterns
from .catalog import Verdict

_Standing = Literal["ranked", "diverged", "live", "unscored", "failed"]
_Exported = Literal["written", "unchanged", "better"]

_STANDINGS: dict[int, _Standing] = {
    c.TRIAL_RANKED: "ranked",
    c.TRIAL_DIVERGED: "diverged",
    c.TRIAL_LIVE: "live",
    c.TRIAL_UNSCORED: "unscored",
    c.TRIAL_FAILED: "failed",
}
_EXPORTED: dict[int, _Exported | None] = {
    c.EXPORT_NONE: None,
    c.EXPORT_WRITTEN: "written",
    c.EXPORT_UNCHANGED: "unchanged",
    c.EXPORT_BETTER: "better",
}


@dataclass(frozen=True, repr=False)
class Trial:
    """One run of a sweep: its folder under the root, its standing, and the reason for that.

    `score` is its best score, or NaN, and `step` is the step of that score, or None. `verdicts` has
    one entry for each checkpoint that the sweep found in it.
    """

    __module__ = "libckpt"

    name: str
    standing: _Standing
    reason: str
    score: float
    step: int | None
    parameters: dict[str, Any]
    verdicts: list[Verdict]

    def __repr__(self) -> str:
        return f"<Trial {self.name!r} {self.standing} score={self.score:.6g} step={self.step}>"


@dataclass(frozen=True, repr=False)
class Leaderboard:
    """What a sweep found and did. It prints as a table.

    `trials` go from best to worst, followed by those left alone. `winner` is the best checkpoint
    that exists. `exported` is "written", or says why the earlier export was kept: it is
    "unchanged", or "better" than the winner. It is None without an export or a winner.
    """

    __module__ = "libckpt"

    trials: list[Trial]
    winner: Checkpoint | None
    bytes_freed: int
    exported: _Exported | None
    metric: str | None
    mode: Mode | None

    def __str__(self) -> str:
        heading = ["run", "standing", self.metric or "score", "step", "kept", "reason"]
        rows = [list(map(escaped, row)) for row in (heading, *map(_row, self.trials))]
        widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
        lines = ["  ".join(map(str.ljust, row, widths)).rstrip() for row in rows]
        export = f"; export: {self.exported}" if self.exported else ""
        return "\n".join([*lines, f"frees {self.bytes_freed:,} bytes{export}"])

    def __repr__(self) -> str:
        return (
            f"<Leaderboard trials={len(self.trials)} metric={self.metric!r} mode={self.mode!r} "
            f"winner={self.winner!r} bytes_freed={self.bytes_freed} exported={self.exported!r}>"
        )


def sweep(
    root: StrPath,
    *,
    metric: str | None = None,
    mode: Mode | None = None,
    keep_best: int = 4,
    per_run: int = 1,
    export: StrPath | None = None,
    skip_last: int = 2,
    min_age: float = 600,
    final: bool = False,
    dry_run: bool = False,
    single_writer: bool = False,
    item: str | None = None,
    dtype: Any = None,
    max_shard_size: int | str | None = None,
    exclude: Patterns = (),
) -> Leaderboard:
    """Keeps the best checkpoints of the runs under `root`, and the pinned, and deletes the rest.

    The `per_run` best checkpoints of each finished run, libckpt's or Trainer's, are candidates, and
    the `keep_best` best candidates are kept. Without a `metric`, they are ranked by the runs'
    stored policies, or else by Trainer's best_metric.

    A run that may be live is left alone: the last `skip_last` in natural order, and any that was
    written to within `min_age` seconds. 0 turns either check off, and `final` turns off both.

    Before anything is deleted, the winner is exported to the folder `export`, with the last four
    keywords as for Run.export(). A `dry_run` writes nothing. `single_writer` is as for Run.
    """
    board = _native.sweep(
        root,
        _native.options(single_writer=single_writer),
        metric=metric,
        export_to=export,
        export_options=arguments.export_options(item, dtype, max_shard_size, exclude),
        flags=(c.SWEEP_FINAL if final else 0) | (c.SWEEP_DRY_RUN if dry_run else 0),
        mode=0 if mode is None else arguments.parse_word("mode", mode),
        keep_best=arguments.positive("keep_best", keep_best),
        per_run=arguments.positive("per_run", per_run),
        skip_last=arguments.non_negative("skip_last", skip_last),
        min_age=arguments.non_negative("min_age", min_age),
    )
    return Leaderboard(
        trials=list(map(_trial, board.trials)),
        winner=Checkpoint._of(board.winner) if board.winner else None,
        bytes_freed=board.bytes_freed,
        exported=_EXPORTED[board.export_outcome],
        metric=board.metric,
        mode=arguments.word_of("mode", board.mode) or None,
    )


def _trial(trial: _native.Trial) -> Trial:
    return Trial(
        name=trial.name,
        standing=_STANDINGS[trial.standing],
        reason=trial.reason,
        score=trial.score,
        step=trial.step if trial.step >= 0 else None,
        parameters=json.loads(trial.parameters),
        verdicts=list(map(Verdict._of, trial.verdicts)),
    )


def _row(trial: Trial) -> list[str]:
    scored = ["-", "-"] if trial.step is None else [f"{trial.score:.6g}", str(trial.step)]
    kept = sum(verdict.action != "drop" for verdict in trial.verdicts)
    return [trial.name, trial.standing, *scored, f"{kept} of {len(trial.verdicts)}", trial.reason]
