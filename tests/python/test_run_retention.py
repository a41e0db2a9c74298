"""Ranking, pruning, pins and scores, as Python sees them."""

import math
import os
import shutil

import libckpt
import numpy as np
import pytest
from libckpt import Run
from run_support import at, steps


def train(run, losses, first=1):
    for step, loss in enumerate(losses, first):
        run.save(step, at(step), metrics={"loss": loss})
    return run


def test_best_survives_keep_last(tmp_path):
    run = Run(tmp_path, keep_best=2, keep_last=1, metric="loss", mode="min")
    assert steps(train(run, [0.1, 0.2, 0.3, 0.4, 0.5])) == [1, 2, 5]
    assert run.best().step == Run(tmp_path).best().step == 1
    assert [(score.step, score.metric, score.value) for score in run.history()][2] == (
        3,
        "loss",
        0.3,
    )


def test_steps_order_checkpoints_not_names_or_mtimes(tmp_path):
    run = Run(tmp_path, keep_last=3)
    for step in (9, 10, 960_000, 1_080_000):
        os.utime(run.save(step, at(step)).path, (2e9 - step, 2e9 - step))
    assert steps(run) == [10, 960_000, 1_080_000]
    assert run.latest().step == 1_080_000


def test_reopening_with_a_rule_prunes_the_old_checkpoints(tmp_path):
    train(Run(tmp_path), range(10))
    assert steps(train(Run(tmp_path, keep_last=2), [0], first=11)) == [10, 11]


def test_reopening_changes_no_survivor(tmp_path):
    losses = [5, 3, 8, 1, 9, 2, 7, 3, 6, 4]
    rules = {"keep_best": 3, "metric": "loss", "mode": "min"}
    for step, loss in enumerate(losses, 1):
        reopened = train(Run(tmp_path / "a", **rules), [loss], step)
    assert steps(reopened) == steps(train(Run(tmp_path / "b", **rules), losses)) == [2, 4, 6, 10]


def test_training_in_a_copy_leaves_the_original_alone(tmp_path):
    def contents():
        return {file: file.read_bytes() for file in (tmp_path / "a").rglob("*") if file.is_file()}

    train(Run(tmp_path / "a", keep_last=2), [1, 2])
    before = contents()
    shutil.copytree(tmp_path / "a", tmp_path / "b")
    assert steps(train(Run(tmp_path / "b", keep_last=2), [3, 4], first=3)) == [3, 4]
    assert contents() == before


def test_nan_never_wins(tmp_path):
    assert train(Run(tmp_path, metric="loss", mode="min"), [math.nan]).best() is None
    assert train(Run(tmp_path, metric="loss", mode="min"), [0.5, 0.4, math.nan], 2).best().step == 3
    assert Run(tmp_path, metric="loss", mode="max").best().step == 2


def test_best_without_a_metric_is_an_error_not_none(tmp_path):
    with pytest.raises(ValueError, match="metric"):
        train(Run(tmp_path), [1]).best()


def test_several_metrics_each_keep_their_best(tmp_path):
    also = [{"metric": name, "mode": "max", "keep_best": 1} for name in ("f1", "bleu")]
    run = Run(tmp_path, keep_best=1, metric="loss", mode="min", also=also)
    for step in range(1, 6):
        run.save(step, at(step), metrics={"loss": step, "f1": step == 2, "bleu": -abs(step - 3)})
    assert steps(run) == [1, 2, 3, 5]
    assert f"also={also}" in repr(run)


@pytest.mark.parametrize(("unscored", "kept"), [(None, [2, 3, 4]), ("drop", [2, 4])])
def test_unscored_checkpoints_wait_for_an_evaluator(tmp_path, unscored, kept):
    run = Run(tmp_path, keep_best=1, metric="loss", mode="min", unscored=unscored)
    for step in range(1, 5):
        run.save(step, at(step))
    run.score(2, {"loss": 0.5})
    run.prune()
    assert steps(run) == kept


@pytest.mark.parametrize(
    "rules",
    [
        {"keep_last": 0},
        {"keep_last": -1},
        {"keep_last": 2**64 + 1},
        {"keep_last": 1.5},
        {"keep_last": True},
        {"keep_hours": 0},
        {"keep_hours": "1"},
        {"keep_training": 0},
        {"keep_best": 1},
        {"metric": "loss"},
        {"mode": "lowest", "metric": "loss"},
        {"unscored": "ignore"},
        {"also": [{"metric": "f1", "mode": "max", "keep": 1}]},
        {"also": ["f1"]},
        {"save_every_steps": 0},
        {"save_every_seconds": -1},
    ],
)
def test_a_senseless_rule_is_refused_by_name(tmp_path, rules):
    with pytest.raises(libckpt.Error, match=next(iter(rules))):
        Run(tmp_path, **rules)


@pytest.mark.parametrize(("other", "left"), [("optimizer", []), ("net", ["net"])])
def test_an_adapter_does_not_have_the_model_beside_it_stripped(tmp_path, other, left):
    run = Run(tmp_path, keep_training=1)
    for step in (1, 2):
        run.save(step, {name: {"w": np.ones(2)} for name in ("adapter_model", other)})
    assert sorted(run.checkpoints()[0].items) == ["adapter_model", *left]


def test_a_dry_run_gives_reasons_and_deletes_nothing(tmp_path):
    run = train(Run(tmp_path), [1, 2, 3])
    run.pin(1)
    verdicts = run.prune(keep_last=1, dry_run=True)
    assert [(v.checkpoint.step, v.action) for v in verdicts] == [
        (1, "keep"),
        (2, "drop"),
        (3, "keep"),
    ]
    assert verdicts[0].reason == "pinned" and verdicts[1].bytes_freed > 0
    assert steps(run) == [1, 2, 3]
    run.unpin(1)
    run.prune(keep_last=1)
    assert steps(run) == [3]


def test_an_override_replaces_only_its_own_rule(tmp_path):
    run = train(Run(tmp_path, keep_last=3, keep_best=1, metric="loss", mode="min"), [1, 2, 3, 4])
    for senseless in (0, -1):
        with pytest.raises(ValueError, match="keep_last"):
            run.prune(keep_last=senseless)
    run.prune(keep_last=1, keep_best=None)
    assert steps(run) == [1, 4]
    run.prune(keep_last=1, keep_best="off")
    assert steps(run) == [4]


def test_a_checkpoint_shows_its_own_scores_and_pins(tmp_path):
    run = Run(tmp_path)
    saved = run.save(1, at(1), metrics={"loss": 1})
    saved.score({"bleu": 30}, f1=0.5)
    saved.pin()
    for checkpoint in (saved, run.latest()):
        assert checkpoint.metrics == {"loss": 1, "bleu": 30, "f1": 0.5} and checkpoint.pinned
    saved.unpin()
    assert not saved.pinned and not run.latest().pinned


def test_a_stale_handle_cannot_score_a_newer_save(tmp_path):
    run = Run(tmp_path)
    stale = run.save(1, at(1))
    assert run.save(1, at(2), if_exists="overwrite") != stale
    with pytest.raises(libckpt.Error, match="checkpoint-1"):
        stale.score(loss=1)
    assert stale.metrics == run.latest().metrics == {}


@pytest.mark.parametrize("budget", ["30kB", 30_000, 3e4])
def test_a_budget_thins_the_run_and_spares_the_best(tmp_path, budget, caplog):
    run = train(Run(tmp_path, max_bytes=budget, metric="loss", mode="min"), range(1, 9))
    assert steps(run) == [1, 7, 8] and "max_bytes=30000" in repr(run)
    assert not caplog.get_records("call")
    assert {each.action for each in run.prune(max_bytes="off", dry_run=True)} == {"keep"}
    assert [each.reason for each in run.prune(max_bytes="20kB")][1] == "over max_bytes"


@pytest.mark.parametrize("budget", [0, -1, "0", "lots", 0.5, True, 2**63, "off"])
def test_a_bad_budget_is_refused(tmp_path, budget):
    with pytest.raises(libckpt.Error):
        Run(tmp_path, max_bytes=budget)


def test_a_diverged_run_can_go_back_to_the_step_that_the_warning_names(tmp_path, caplog):
    run = train(Run(tmp_path, keep_last=2), [1, 0.5, 0.3, math.nan, math.nan, math.nan])
    assert steps(run) == [3, 5, 6] and caplog.text.count("step 3 is the last finite one") == 1
    state = at(0)
    run.resume(state, step=3)
    run.save(5, state, metrics={"loss": 0.2}, rewind=True, if_exists="overwrite")
    assert steps(run) == [3, 5]
    assert [each.checkpoint.step for each in run.prune(rewound=True) if each.bytes_freed] == [6]
    assert not list(tmp_path.glob(".ckpt/rewound-*"))
