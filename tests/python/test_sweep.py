"""libckpt.sweep: its keywords, and the leaderboard that it gives."""

import gc
import math

import libckpt
import pytest
from libckpt.numpy import load_file
from run_support import at, visible, write_trainer_run

LOSSES = [[0.9, 0.5], [0.1, 0.3], [math.nan, math.nan], [0.8, 0.4]]
RANKING = {"metric": "eval_loss", "mode": "min"}


@pytest.fixture
def root(tmp_path):
    for number, losses in enumerate(LOSSES):
        write_trainer_run(tmp_path / f"search/run-{number}", losses, width=2**number)
    return tmp_path / "search"


def left(root):
    return sorted(str(path.relative_to(root)) for path in root.glob("*/checkpoint-*"))


def test_the_best_stay_and_the_winner_is_exported(root, tmp_path):
    options = {"keep_best": 2, "final": True, "export": tmp_path / "best", **RANKING}
    board = libckpt.sweep(root, dtype="f16", exclude="vocab*", **options)
    assert left(root) == ["run-1/checkpoint-10", "run-3/checkpoint-20"]
    assert (board.metric, board.mode, board.exported) == ("eval_loss", "min", "written")
    assert board.winner.path == root / "run-1/checkpoint-10"
    assert visible(tmp_path / "best") == ["config.json", "model.safetensors"]
    assert load_file(tmp_path / "best")["w"].dtype == "float16"

    again = libckpt.sweep(root, dtype="f16", exclude="vocab*", **options)
    assert (again.exported, again.bytes_freed) == ("unchanged", 0)
    assert again.trials[2].parameters == {"width": 1} and not again.trials[2].verdicts


def test_a_dry_run_gives_the_trials_from_best_to_worst(root):
    board = libckpt.sweep(root, keep_best=2, final=True, dry_run=True, **RANKING)
    assert len(left(root)) == 8 and board.exported is None
    assert [trial.name for trial in board.trials] == ["run-1", "run-3", "run-0", "run-2"]
    best, *_, worst = board.trials
    assert (best.standing, best.score, best.step) == ("ranked", 0.1, 10)
    assert best.parameters == {"width": 2}
    assert [verdict.action for verdict in best.verdicts] == ["keep", "drop"]
    assert worst.standing == "diverged" and math.isnan(worst.score)
    verdicts = [verdict for trial in board.trials for verdict in trial.verdicts]
    assert board.bytes_freed == sum(verdict.bytes_freed for verdict in verdicts) > 0

    lines = str(board).splitlines()
    assert lines[0].split()[:3] == ["run", "standing", "eval_loss"]
    assert lines[1].split()[:7] == ["run-1", "ranked", "0.1", "10", "1", "of", "2"]
    assert "trials=4" in repr(board) and "run-1/checkpoint-10" in repr(board)
    assert repr(best) == "<Trial 'run-1' ranked score=0.1 step=10>"


@pytest.mark.parametrize(
    ("margins", "live"),
    [({}, 4), ({"skip_last": 0}, 4), ({"min_age": 0}, 2), ({"min_age": 0, "skip_last": 0}, 0)],
)
def test_zero_turns_a_margin_off(root, margins, live):
    board = libckpt.sweep(root, mode="min", dry_run=True, **margins)
    assert [trial.standing for trial in board.trials].count("live") == live


@pytest.mark.parametrize(
    "wrong",
    [
        {"keep_best": 0},
        {"keep_best": None},
        {"per_run": 0},
        {"skip_last": -1},
        {"min_age": -1},
        {"min_age": math.nan},
        {"mode": None},
        {"exclude": [1]},
    ],
    ids=str,
)
def test_a_senseless_keyword_deletes_nothing(root, wrong):
    with pytest.raises(libckpt.Error, match=next(iter(wrong))):
        libckpt.sweep(root, final=True, **RANKING | wrong)
    assert len(left(root)) == 8


def test_libckpt_runs_rank_by_their_stored_policy(tmp_path):
    for number, losses in enumerate([[0.9, 0.5, 0.6], [0.1, 0.3, 0.7]]):
        run = libckpt.Run(tmp_path / f"run-{number}", keep_last=3, metric="loss", mode="min")
        for step, loss in enumerate(losses):
            run.save(step, at(step), {"loss": loss})
    winner = libckpt.sweep(tmp_path, keep_best=2, per_run=2, final=True).winner
    assert left(tmp_path) == ["run-1/checkpoint-0", "run-1/checkpoint-1"]
    gc.collect()
    assert winner.load("optimizer") == {"step": 0}


def test_a_root_without_runs_has_no_winner(tmp_path):
    board = libckpt.sweep(tmp_path, **RANKING)
    assert (board.trials, board.winner) == ([], None)
    assert str(board).endswith("frees 0 bytes")
