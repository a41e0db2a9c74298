"""Which of a run's checkpoints is Trainer's best model.

If the recorded best is gone, `best_metric` and `best_global_step` become those of the best that is
left. After a resume by URL, `best_model_checkpoint` may be a URL until it is loaded.
"""

import os
import re
import sys
from collections.abc import Mapping
from pathlib import Path

from transformers import TrainerState

from ..._files.checkpoint import Checkpoint
from ..._native import is_url, logger
from ..._native.errors import Error, failure
from ..._stores import Place, Url, place_of
from .options import Ranking
from .tiers import Tiers, run_and_step


def ranked(tiers: Tiers, by: Ranking) -> dict[int, float]:
    """The score of each step that ranks, best first."""
    with tiers.open(metric=by.metric, mode=by.mode) as run:
        if all(by.metric not in each.metrics for each in run.last(sys.maxsize)):
            return {}  # top() would warn, though it is usual before the first evaluation.
        return {each.step: each.metrics[by.metric] for each in run.top(sys.maxsize)}


def choose(
    tiers: Tiers, by: Ranking, state: TrainerState, steps: Mapping[int, float]
) -> str | None:
    """The best, given the score of each of the `steps` that rank.

    Trainer's own choice stays behind if its best evaluation was of a step that is not saved.
    """
    earlier = state.best_model_checkpoint
    earlier = earlier if earlier and (is_url(earlier) or Path(earlier).is_dir()) else None
    # Training may have been resumed from another folder or store, where its best has stayed.
    elsewhere = earlier and Path(earlier).parent.resolve() != tiers.folder.resolve()
    if not steps or (elsewhere and state.best_global_step not in steps):
        return earlier
    step = (max if by.mode == "max" else min)(steps, key=steps.__getitem__)
    return str(tiers.path_of(step))


def verified(
    tiers: Tiers, by: Ranking | None, state: TrainerState
) -> tuple[str, float, int | None]:
    """The best checkpoint that passes its checksums, its score and its step. It is then local."""
    candidates = {str(state.best_model_checkpoint): state.best_metric}
    for step, score in ranked(tiers, by).items() if by else ():
        candidates[str(tiers.path_of(step))] = score
    problems: list[str] = []
    for name, score in candidates.items():
        path, problem = _fetch(tiers, name)
        if problem is None:
            for each in problems:
                logger.warning("%s; loading the next best, %s", each, name)
            return path, score, step_of(name)
        problems.append(problem)
    raise failure("damaged", f"the best model cannot be loaded: {problems[0]}")


def _fetch(tiers: Tiers, name: str) -> tuple[str, str | None]:
    """The local path of a checkpoint, and what is wrong with it."""
    if isinstance(place := place_of(name), Url):
        try:
            name = str(tiers.local_copy(place))
        except Error as error:
            if error.status not in ("damaged", "not_found"):  # Its own run may have pruned it.
                raise
            return name, str(error)
    return name, tiers.fetch_named(Path(name))


def step_of(checkpoint: str | None) -> int | None:
    name = re.search(r"checkpoint-([0-9]+)/*$", checkpoint or "")
    return int(name[1]) if name else None


def locate(state: TrainerState, source: Place, tiers: Tiers) -> str | None:
    """Where the best is now that the `state` of the checkpoint `source` records, if anywhere.

    The recorded path may be another machine's, or its folder may have been moved.
    """
    recorded = state.best_model_checkpoint
    if (step := step_of(recorded)) is None:
        return str(recorded) if recorded and os.path.isdir(recorded) else None
    name = f"checkpoint-{step}"
    if isinstance(source, Url):
        places = [f"{run_and_step(source)[0]}/{name}", recorded]
    else:
        places = [recorded, str(source.parent / name)]
        if tiers.remote and tiers.step_of(source) is not None:
            places.append(f"{tiers.remote}/{name}")
    found = next(filter(_exists, places), None)
    return str(tiers.path_of(step)) if found == f"{tiers.remote}/{name}" else found


def _exists(checkpoint: str) -> bool:
    if not is_url(checkpoint):
        return os.path.isdir(checkpoint)
    try:
        Checkpoint(checkpoint)
    except Error as error:
        if error.status not in ("damaged", "not_found"):
            raise
        return False
    return True
