"""Run.evaluate, top and last."""

import logging
import subprocess
import sys

import libckpt
import pytest
from run_support import at, flip_last_byte

# Saves each step that it reads, and answers once that is done.
TRAINER = """
import sys, numpy, libckpt
run = libckpt.Run(sys.argv[1], keep_best=1, metric="loss", mode="min", unscored=sys.argv[2])
for step in map(int, sys.stdin):
    state = {"model": {"w": numpy.full(4, step, "float32")}, "optimizer": {}}
    run.save(step, state, if_exists="overwrite")
    print(step, flush=True)
"""


@pytest.fixture
def run(tmp_path):
    run = libckpt.Run(tmp_path, metric="loss", mode="min")
    for step in (1, 2, 3):
        run.save(step, at(step), {"loss": 0.5} if step == 2 else {})
    return run


def trainer(path, unscored):
    command = [sys.executable, "-c", TRAINER, path, unscored]
    return subprocess.Popen(command, stdin=subprocess.PIPE, stdout=subprocess.PIPE, text=True)


def have_saved(process, step):
    print(step, file=process.stdin, flush=True)
    assert int(process.stdout.readline()) == step


def weight(checkpoint):
    return checkpoint.load("model")["w"][0]


def test_only_the_unscored_are_evaluated(run):
    assert run.evaluate(weight) == {1: {"loss": 1}, 3: {"loss": 3}}
    assert run.evaluate(weight) == {}
    assert [checkpoint.step for checkpoint in run.top(2)] == [2, 1]
    assert [checkpoint.step for checkpoint in run.last(5)] == [3, 2, 1]


def test_another_metric_and_a_dict_of_scores(run):
    assert list(run.evaluate(lambda each: {"bleu": weight(each), "n": 9}, "bleu")) == [1, 2, 3]
    assert run.checkpoints()[1].metrics == {"loss": 0.5, "bleu": 2, "n": 9}


def test_number_needs_a_metric(tmp_path):
    run = libckpt.Run(tmp_path)
    run.save(1, at(1))
    with pytest.raises(ValueError, match="no metric"):
        run.evaluate(weight)
    with pytest.raises(ValueError, match="no metric"):
        run.evaluate(lambda _: None)


def test_a_checkpoint_stays_usable_and_shows_its_score(run):
    kept = []
    run.evaluate(lambda checkpoint: kept.append(checkpoint) or 4)
    run.close()
    assert [(each.metrics, weight(each)) for each in kept] == [({"loss": 4}, 1), ({"loss": 4}, 3)]


@pytest.mark.parametrize("error", [ZeroDivisionError, FileNotFoundError])
def test_exception_propagates_and_earlier_scores_stay(run, error):
    def fail_late(checkpoint):
        if checkpoint.step == 3:
            raise error
        return 0.1

    with pytest.raises(error):
        run.evaluate(fail_late)
    assert run.best().step == 1


def test_damage_is_not_taken_for_a_prune(run):
    flip_last_byte(run.latest().path / "model.safetensors")
    with pytest.raises(libckpt.Error, match="checksum"):
        run.evaluate(weight)


def test_none_at_all_is_not_a_count(run):
    with pytest.raises(ValueError, match="k is 0"):
        run.top(0)


@pytest.mark.parametrize("step", [3, 4], ids=["overwritten", "pruned"])
@pytest.mark.parametrize(
    "fn",
    [weight, lambda _: 0, lambda _: None],
    ids=["before loading", "before scoring", "no score"],
)
def test_checkpoint_that_a_trainer_takes_away_is_passed_over(run, step, fn, caplog):
    def interrupted(checkpoint):
        have_saved(process, step)
        return fn(checkpoint)

    caplog.set_level(logging.INFO, "libckpt")
    run.score(1, loss=1)
    with trainer(run.path, "drop") as process:
        assert run.evaluate(interrupted) == {}
    assert "passed over" in caplog.text and run.latest().metrics == {}


def test_evaluator_keeps_up_with_a_running_trainer(tmp_path):
    run, scores = libckpt.Run(tmp_path), {}
    with trainer(tmp_path, "wait") as process:
        have_saved(process, 1)
        print(*range(2, 21), sep="\n", file=process.stdin)
        process.stdin.close()
        running = True
        while running:
            running = process.poll() is None
            scores |= run.evaluate(lambda checkpoint: abs(weight(checkpoint) - 7))
    assert process.returncode == 0
    assert scores == {step: {"loss": abs(step - 7)} for step in range(1, 21)}
    assert run.best().step == 7
