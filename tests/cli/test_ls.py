"""ckpt ls."""

import math
import os
import shutil
import time

import pytest
from support import BY_LOSS, ckpt, listing, make_run, report, row, snapshot


def best(run, *flags):
    return [entry["step"] for entry in report("ls", run, *flags)["checkpoints"] if entry["best"]]


def test_json_describes_each_checkpoint_oldest_first(tmp_path):
    run = make_run(tmp_path / "run", {9: 0.1, 10: None, 1080000: 0.2})
    entries = report("ls", run)["checkpoints"]
    assert [entry["step"] for entry in entries] == [9, 10, 1080000]
    first = entries[0]
    assert first.pop("id") != entries[1]["id"]
    assert 0 < first.pop("time") <= time.time()
    assert first.pop("bytes") > 2 * 4096
    assert first.pop("reason")
    assert first == {
        "step": 9,
        "path": str(run / "checkpoint-9"),
        "metrics": {"loss": 0.1},
        "layout": "libckpt",
        "ranks": 1,
        "pinned": False,
        "uploaded": False,
        "local": True,
        "problem": None,
        "files": [{"name": "config.json", "role": "weights"}],
        "items": [{"name": "model", "role": "weights"}, {"name": "optimizer", "role": "training"}],
        "best": False,
        "action": "keep",
        "bytes_freed": 0,
        "bytes_shared": 0,
    }


def test_scores_that_are_not_finite_are_strings(tmp_path):
    run = make_run(tmp_path / "run", {1: math.nan, 2: math.inf, 3: -math.inf})
    scores = [entry["metrics"]["loss"] for entry in listing(run).values()]
    assert scores == ["NaN", "Infinity", "-Infinity"]
    assert row(ckpt("ls", run).stdout, "1")[4] == "nan"


def test_table_marks_the_best_and_says_why_each_is_kept(tmp_path):
    run = make_run(tmp_path / "run", keep_best=1, keep_last=2, **BY_LOSS)
    text = ckpt("ls", run).stdout
    assert "newest" in " ".join(row(text, "500"))
    marked = text.splitlines()[1].split()
    assert marked[:2] == ["*", "200"]
    assert "0.3" in marked and "best" in marked
    assert "Policy: keep the last 2, the best 1 by loss (min)\n" in text


def test_what_would_go_is_shown_and_left(tmp_path):
    run = make_run(tmp_path / "run", keep_best=1, **BY_LOSS)
    ckpt("score", run, 500, "loss=0.1")
    before = snapshot(run)
    assert "would go" in " ".join(row(ckpt("ls", run).stdout, "200"))
    assert listing(run)[200]["action"] == "drop"
    assert snapshot(run) == before


def test_flags_rank_and_the_stored_policy_fills_their_gaps(run, bare_run):
    assert best(bare_run) == []
    assert best(bare_run, "--metric", "loss", "--mode", "max") == [100]
    assert best(run) == best(run, "--metric", "loss") == [200]
    assert best(run, "--mode", "max") == [100]


def test_direction_is_never_borrowed_from_another_metric(run):
    assert "direction" in ckpt("ls", run, "--metric", "accuracy", status=2).stderr


def test_direction_against_the_stored_rule_is_refused(tmp_path):
    run = make_run(tmp_path / "ranked", **BY_LOSS, keep_best=5)
    assert "opposite direction" in ckpt("ls", run, "--mode", "max", status=2).stderr


def test_metric_that_no_checkpoint_has_is_pointed_out(run):
    assert "None is the best" in ckpt("ls", run, "--metric", "lsos", "--mode", "min").stdout


def test_damaged_checkpoint_is_reported_and_is_not_the_best(run):
    os.truncate(run / "checkpoint-200/model.safetensors", 100)
    result = ckpt("ls", run)
    assert "damaged" in " ".join(row(result.stdout, "200"))
    assert "checkpoint-200/model.safetensors" in result.stderr
    assert listing(run)[200]["problem"]["status"] == "damaged"
    assert best(run) == [400]


@pytest.mark.parametrize(("locale", "dot"), [("C", "o"), ("C.UTF-8", "●")])
def test_plot_follows_the_history_and_the_locale(locale, dot, run):
    shutil.rmtree(run / "checkpoint-100")
    ckpt("score", run, 500, "loss=0.1")
    text = ckpt("ls", run, locale=locale).stdout
    assert text.isascii() == (locale == "C")
    plot = text.split("\n\n")[1].splitlines()
    assert "".join(plot[1:]).count(dot) == 5
    assert plot[1].startswith("0.9 ") and plot[1][5] == dot
    assert plot[-3].startswith("0.1 ") and plot[-3].endswith(dot)
    assert plot[-1].split() == ["100", "500"]


@pytest.mark.parametrize("losses", [(1, 1), (1.7e308, -1.7e308), (0, 5e-324)])
def test_plot_survives_extreme_scores_and_steps(losses, tmp_path):
    run = make_run(tmp_path / "run", dict(zip((0, 2**63 - 1), losses, strict=True)))
    assert ckpt("ls", run).stdout.count("●") == 2


def test_empty_folder_is_an_empty_run(tmp_path):
    assert report("ls", tmp_path)["checkpoints"] == []
    assert "No checkpoints" in ckpt("ls", tmp_path).stdout


def test_checkpoint_or_file_is_not_taken_for_a_run(run):
    for path in (run / "checkpoint-100", run / "checkpoint-100/model.safetensors"):
        assert "not a run" in ckpt("ls", path, status=1).stderr
