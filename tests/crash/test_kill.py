"""SIGKILL for a trainer that saves at every step."""

import fcntl
import mmap
import random
import shutil
import signal
import time
from collections import Counter

import pytest
from training import Training, events

WAYS = ["large", *3 * ["blocking", "background", "compressed", "incremental"]]
TRIALS_PER_RUN = 10
FIRST_SAVE_SECONDS = 0.002
LONGEST_SECONDS = 0.04
FOR_EVER = 10**9


def kill_after(training, seconds):
    """Says what the trainer was doing."""
    warning = training.due_warning()
    with training.start("train", FOR_EVER) as trainer:
        output = trainer.stdout.readline()
        time.sleep(seconds)
        trainer.kill()
        output += trainer.stdout.read()
        assert (trainer.wait(), trainer.stderr.read()) == (-signal.SIGKILL, warning)
    training.note(output)
    said = events(output)
    for begun, ended in [("saving", "saved"), ("scoring", "scored"), ("exporting", "exported")]:
        if said[begun] - said[ended]:
            return begun
    return "between calls"


def test_a_kill_at_any_moment_loses_nothing(tmp_path, memory, pytestconfig, capsys):
    chance, trials = random.Random(pytestconfig.getoption("seed")), pytestconfig.getoption("trials")
    counts = Counter()
    for trial in range(trials):
        if trial % TRIALS_PER_RUN == 0:
            word = WAYS[trial // TRIALS_PER_RUN % len(WAYS)]
            folder = (tmp_path if word == "large" else memory) / "training"  # for direct I/O
            shutil.rmtree(folder, ignore_errors=True)
            training, recoveries = Training(folder, word), []
        # The kills spread over a few steps, however fast this machine is at the moment.
        span = min(2 * min(recoveries, default=FIRST_SAVE_SECONDS), LONGEST_SECONDS)
        # A second kill meets the recovery from the first.
        for _ in range(chance.choice([1, 1, 2])):
            counts.update(["kills", kill_after(training, chance.uniform(0, span))])
            counts["left debris"] += bool(training.debris())
            training.check()
        began = time.monotonic()
        training.train(1)
        recoveries.append(time.monotonic() - began)
        training.check_tidy()
        if (trial + 1) % 500 == 0 or trial + 1 == trials:
            with capsys.disabled():
                print(f"\n{trial + 1} trials:", *(f"{n} {k};" for k, n in counts.most_common()))
    assert counts["saving"] > counts["kills"] / 2
    assert counts["left debris"] > counts["kills"] / 4


def test_a_torn_line_of_the_history_loses_no_score(memory):
    training, history = Training(memory, "blocking"), memory / "run/.ckpt/history.jsonl"
    training.train(1)
    with history.open("ab") as file:
        file.write(b'{"checksum":"'.ljust(mmap.PAGESIZE - file.tell(), b"0"))
    for _ in range(2):
        assert training.torn_warning()
        training.check()
        training.train(10)


def test_a_run_goes_on_from_a_lock_alone(memory):
    """Left by a kill in the first commit, and another just after its work folder was cleared."""
    training = Training(memory, "blocking")
    (memory / "run/.ckpt").mkdir()
    (memory / "run/.ckpt/lock").touch()
    assert training.due_warning()
    training.check()
    kill_after(training, 0)
    training.train(1)
    training.check_tidy()


def test_the_checks_notice_what_is_lost(memory):
    harms = {
        "newest": lambda folder: shutil.rmtree(folder / "run/checkpoint-6"),
        "best": lambda folder: shutil.rmtree(folder / "run/checkpoint-3"),
        "weights": lambda folder: (folder / "run/checkpoint-5/model.safetensors").write_text(""),
        "history": lambda folder: (folder / "run/.ckpt/history.jsonl").unlink(),
        "export": lambda folder: shutil.copy(
            folder / "run/checkpoint-5/model.safetensors", folder / "export"
        ),
        "foreign": lambda folder: (folder / "run/notes.txt").write_text(""),
        "debris": lambda folder: (folder / "run/.ckpt/work").mkdir(),
    }
    for name, harm in harms.items():
        training = Training(memory / name)
        training.train(6)
        training.check_tidy()
        harm(training.folder)
        with pytest.raises(AssertionError):
            training.check_tidy()


def held_locks(folder):
    held = set()
    for path in folder.glob("run/.ckpt/*lock"):
        with path.open() as file:
            try:
                fcntl.flock(file, fcntl.LOCK_EX | fcntl.LOCK_NB)
            except BlockingIOError:
                held.add(path.name.split("-")[0])
    return held


def echoes(process):
    process.stdin.write("alive\n")
    process.stdin.flush()
    return process.stdout.readline() == "alive\n"


@pytest.mark.parametrize("how", ["fork", "spawn"])
@pytest.mark.parametrize(("moment", "locks"), [("writing", {"work"}), ("locked", {"work", "lock"})])
def test_a_child_that_outlives_the_trainer_keeps_no_lock(tmp_path, how, moment, locks):
    training = Training(tmp_path)
    training.train(2)
    with training.start("train", 1, how, moment) as trainer:
        training.note("".join(trainer.stdout.readline() for _ in range(3)))
        assert training.last("child") > 0
        assert echoes(trainer)
        assert held_locks(tmp_path) == locks
        trainer.kill()
        trainer.wait()
        assert held_locks(tmp_path) == set()
        training.check()
        training.check_recovery()
        assert echoes(trainer)
