"""--export-best, of ckpt score and ckpt prune."""

import json

import pytest
from support import ckpt, report


@pytest.fixture
def best(tmp_path):
    return tmp_path / "best"


def step_in(folder):
    return json.loads((folder / ".ckpt-export.json").read_text())["step"]


def test_a_score_that_wins_is_exported(run, best):
    assert not ckpt("score", run, 300, "loss=0", "--export-best", best).stderr
    assert step_in(best) == 300
    ckpt("score", run, 300, "loss=99", "--export-best", best)
    assert step_in(best) == 200


def test_a_prune_exports_the_best_before_it_deletes_it(run, best):
    ckpt("prune", run, "--keep-last", 1, "--export-best", best, "--dry-run")
    assert not best.exists()
    assert not ckpt("prune", run, "--keep-last", 1, "--export-best", best).stderr
    assert step_in(best) == 200
    assert [each.name for each in run.glob("checkpoint-*")] == ["checkpoint-500"]


def test_the_metric_may_come_from_the_flags(bare_run, best):
    prune = ("prune", bare_run, "--keep-last", 1, "--export-best", best)
    assert "no metric" in report(*prune, status=2)["error"]["message"]
    assert len(list(bare_run.glob("checkpoint-*"))) == 5
    ckpt(*prune, "--metric", "loss", "--mode", "min")
    assert step_in(best) == 200


def test_a_policy_file_is_not_ranked_by_other_flags(bare_run, best, tmp_path):
    policy = tmp_path / "policy.json"
    policy.write_text('{"keep_last": 1, "metric": "loss", "mode": "min"}')
    prune = ("prune", bare_run, "--policy", policy, "--export-best", best)
    assert "the file's metric" in ckpt(*prune, "--mode", "max", status=2).stderr
    ckpt(*prune)
    assert step_in(best) == 200
