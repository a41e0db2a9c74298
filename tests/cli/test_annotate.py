"""ckpt pin, unpin and score."""

import pytest
from support import ckpt, listing, report, snapshot, steps


def test_pin_protects_until_unpin(run):
    assert ckpt("pin", run, 300).stdout == "Pinned step 300\n"
    ckpt("prune", run, "--keep-last", 1)
    assert steps(run) == [300, 500]
    done = report("unpin", run, 300)
    assert done == {"step": 300, "path": str(run / "checkpoint-300"), "pinned": False}
    ckpt("prune", run, "--keep-last", 1)
    assert steps(run) == [500]


@pytest.mark.parametrize(
    ("words", "step"), [("best", 200), ("latest", 500), ("best --metric loss --mode max", 100)]
)
def test_step_may_be_best_or_latest(words, step, run):
    ckpt("pin", run, *words.split())
    assert [entry["step"] for entry in listing(run).values() if entry["pinned"]] == [step]


def test_absent_step_is_not_found(run):
    assert report("pin", run, 250, status=1)["error"]["status"] == "not_found"


def test_late_score_changes_what_a_prune_keeps(run):
    assert ckpt("score", run, 100, "loss=0.125").stdout == "Scored step 100: loss=0.125\n"
    ckpt("prune", run, "--keep-best", 1)
    assert steps(run) == [100, 500]


def test_scores_all_go_to_the_checkpoint_that_was_best(run):
    done = report("score", run, "best", "loss=inf", "pass@k=1=-2e3", "b=NaN", "c=-Infinity")
    expected = {"loss": "Infinity", "pass@k=1": -2000, "b": "NaN", "c": "-Infinity"}
    assert done["recorded"] == listing(run)[200]["metrics"] == expected


@pytest.mark.parametrize(
    "bad", ["b", "=1", "b=", "b=1x", "b= 1", "b=0,5", "b=0x10", "b=1e999", "a=2", "\udcff=1"]
)
def test_one_bad_score_writes_none(bad, run):
    before = snapshot(run)
    ckpt("score", run, 100, "a=1", bad, status=2)
    assert snapshot(run) == before


def test_many_scores_are_one_write(run):
    history = run / ".ckpt/history.jsonl"
    lines = history.read_text().count("\n")
    ckpt("score", run, 100, *(f"task_{i}={i}" for i in range(400)))
    assert listing(run)[100]["metrics"]["task_399"] == 399
    assert history.read_text().count("\n") == lines + 1
