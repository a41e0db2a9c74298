"""Which of a run's checkpoints is Trainer's best model."""

import math
import sys
from collections.abc import Mapping
from pathlib import Path

from transformers import TrainerState

from ..._native import logger
from ..._native.errors import failure
from ..._run.run import Run
from .options import Ranking
from .start import damage


def ranked(folder: Path, by: Ranking) -> dict[int, float]:
    """The score of each step that ranks, best first."""
    with Run(folder, metric=by.metric, mode=by.mode, group=False) as run:
        if all(by.metric not in each.metrics for each in run.last(sys.maxsize)):
            return {}  # top() would warn, though it is usual before the first evaluation.
        return {each.step: each.metrics[by.metric] for each in run.top(sys.maxsize)}


def choose(
    folder: Path, by: Ranking, state: TrainerState, scores: Mapping[str, float]
) -> tuple[str | None, bool]:
    """The best once this step is saved with `scores`, and whether any step of the run then ranks.

    Trainer's own choice stays behind if its best evaluation was of a step that is not saved.
    """
    steps = ranked(folder, by)
    if not math.isnan(scores.get(by.metric, math.nan)):
        steps[state.global_step] = scores[by.metric]
    earlier = state.best_model_checkpoint
    earlier = earlier if earlier and Path(earlier).is_dir() else None
    # Training may have been resumed from another folder, where its best has stayed.
    elsewhere = earlier and Path(earlier).parent.resolve() != folder.resolve()
    if not steps or (elsewhere and state.best_global_step not in steps):
        return earlier, bool(steps)
    step = (max if by.mode == "max" else min)(steps, key=steps.__getitem__)
    return str(folder / f"checkpoint-{step}"), True


def verified(folder: Path, by: Ranking | None, state: TrainerState) -> tuple[str, float]:
    """The best checkpoint that passes its checksums, and its score."""
    candidates = {str(state.best_model_checkpoint): state.best_metric}
    for step, score in ranked(folder, by).items() if by else ():
        candidates[str(folder / f"checkpoint-{step}")] = score
    problems: list[str] = []
    for path, score in candidates.items():
        if (problem := damage(Path(path))) is None:
            for each in problems:
                logger.warning("%s; loading the next best, %s", each, path)
            return path, score
        problems.append(problem)
    raise failure("damaged", f"the best model cannot be loaded: {problems[0]}")
