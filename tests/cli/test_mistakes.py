"""Plausible mistakes with other tools' runs, which must not cost a checkpoint."""

import pytest
from support import ckpt, make_trainer_run, snapshot, steps


@pytest.fixture
def search(tmp_path):
    for number in range(3):
        make_trainer_run(tmp_path / f"search/run-{number}", {100: number + 0.9, 200: number + 0.3})
    return tmp_path / "search"


def test_a_mode_that_trainers_best_metric_contradicts_is_refused(search):
    before = snapshot(search / "run-0")
    result = ckpt("sweep", search, "--mode", "max", "--final", "--keep-best", 1, status=2)
    assert "took 0.3 for better than 0.9, so the mode is not max" in result.stderr
    assert snapshot(search / "run-0") == before

    ckpt("sweep", search, "--metric", "eval_loss", "--mode", "max", "--final", "--keep-best", 1)
    assert steps(search / "run-2") == [100]


def test_an_export_cannot_pose_as_trainers_newest_checkpoint(search):
    run = search / "run-0"
    result = ckpt("export", run, run / "checkpoint-999", "--step", 100, status=2)
    assert "part of a run" in result.stderr
    assert steps(run) == [100, 200]


def test_a_prefix_does_not_take_whole_runs_for_checkpoints(search):
    ckpt("prune", search, "--prefix", "run-", "--keep-last", 1)
    assert "has checkpoints inside it" in ckpt("ls", search, "--prefix", "run-").stderr
    assert steps(search / "run-0") == [100, 200]


def test_a_run_that_was_started_inside_a_checkpoint_survives_a_prune(search):
    inner = make_trainer_run(search / "run-0/checkpoint-100/tuned")
    before = snapshot(inner)
    ckpt("prune", search / "run-0", "--keep-last", 1)
    assert snapshot(inner) == before
