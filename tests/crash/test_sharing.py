"""A trainer, an evaluator and a pruner, as processes that work on one run at once."""

import itertools
import time

import pytest
from training import CKPT, HANG, TRAINER, Training, accuracy

STEPS = 100
PRUNE = "prune run --keep-last 2 --keep-best 2 --keep-every 16 --keep-training 1"


def badness(step):
    return -accuracy(step)


@pytest.mark.parametrize("words", ["hoarding", "background", "compressed"])
def test_every_step_is_scored_and_the_best_survive(memory, capsys, words):
    """A hoarding trainer leaves all the deleting to the pruner; the others compete with it."""
    training = Training(memory, "evaluated", words, badness=badness)
    # Until there is a score, a save that prunes warns of a misspelt metric.
    training.train(1, "hoarding")
    training.note(training.run(TRAINER, "evaluate", 1, *training.words).stdout)
    commands, count = itertools.cycle([PRUNE, "verify run", PRUNE, "ls run"]), 0
    deadline = time.monotonic() + HANG
    with (
        training.start("train", STEPS - 1) as trainer,
        training.start("evaluate", STEPS) as evaluator,
    ):
        while evaluator.poll() is None and not trainer.poll():
            result = training.run(CKPT, *next(commands).split())
            assert result.returncode == 0, result.stderr
            assert "warning" not in result.stderr
            assert time.monotonic() < deadline
            count += 1
        for process in [trainer, evaluator]:
            output, complaints = process.communicate(timeout=HANG)
            assert (process.returncode, complaints) == (0, "")
            training.note(output)
    with capsys.disabled():
        print(f"\n{words}: {STEPS} steps, beside {count} commands")

    assert count > 0
    assert training.said["scored"] == set(range(1, STEPS + 1))
    training.said["exporting"] = {min(training.said["scored"], key=badness)}
    assert training.exported_step() in training.said["exporting"]
    assert training.run(CKPT, *PRUNE.split()).returncode == 0
    training.check_tidy()
