"""SIGKILL for a trainer whose run is in a bucket, and an empty disk for each restart."""

import json
import random
import subprocess
from collections import Counter

import libckpt
import pytest
from preemption import HANG, HEAD, Machine, Moment, trainer_command
from s3_proxy import aged

DAY = 24 * 3600
WEIGHTS = {"ckpt.json", "config.json", "model.safetensors"}
TRAINING_STATE = {"optimizer.safetensors", "replay.bin"}
LARGE_EVERY = 5  # steps; replay.bin then has two parts

# For each activity, how many of its requests may pass before the kill.
AIMS = {"download": 5, "upload": 12, "multipart": 4, "swap": 4, "deletion": 8}


def loss(step):
    return step * 37 % 101 - step


def retained(steps):
    """What the trainer's policy keeps of these."""
    steps = sorted(steps)
    return {*steps[-2:], *sorted(steps, key=loss)[:2], *(step for step in steps if step % 16 == 0)}


def choose_moment(chance):
    if chance.random() < 0.3:
        return Moment(None, chance.randrange(40), "answered", chance.uniform(0, 0.02))
    activity = chance.choice([*AIMS])
    fate = chance.choice(["lost", "half answered" if activity == "download" else "unanswered"])
    return Moment(activity, chance.randrange(AIMS[activity]), fate, chance.uniform(0, 0.003))


class Training:
    """What the server has accepted from the trainers, and what the bucket must then hold."""

    def __init__(self, bucket, has_folder):
        self.bucket, self.has_folder = bucket, has_folder
        # The run is the whole bucket, since MinIO lists no unfinished uploads by folder.
        self.variables = {"CKPT_REMOTE": bucket.url}
        if has_folder:
            self.variables |= {"CKPT_DIR": "out", "CKPT_KEEP_LOCAL": "1"}
        self.committed = {}  # the step of each id that has ever been live

    @property
    def steps(self):
        return set(self.committed.values())

    @property
    def newest(self):
        return max(self.steps, default=0)

    def train(self, steps, *words, moment=None):
        machine, start = Machine(self.bucket, self.variables), self.newest
        said = machine.run(trainer_command("train", steps, "env", "bare", *words), moment)
        self.committed |= machine.committed
        assert said["resumed"] <= {start}
        assert len(self.committed) == len(self.steps), "a step was committed twice"
        if not self.has_folder:
            assert said["saved"] <= self.steps == set(range(1, self.newest + 1))
        # With a folder, a save that is not uploaded yet dies with the disk, even if it is the best.
        if not machine.was_killed:
            assert retained(self.steps | set(range(start + 1, start + steps + 1))) <= self.steps
        return machine

    def kept_keys(self):
        kept = retained(self.steps)
        return {
            f"checkpoint-{step}/{id}/{name}"
            for id, step in self.committed.items()
            if step in kept
            for name in WEIGHTS | (TRAINING_STATE if step == self.newest else set())
        }

    def check(self):
        """Asserts that nothing is lost. Returns the other keys, but for the head and old scores."""
        keys = set(self.bucket.keys())
        assert self.kept_keys() - keys == set()
        if self.committed:
            live = json.loads(self.bucket.read(HEAD))["live"]
            assert {entry["step"] for entry in live} == retained(self.steps)
        own = (HEAD, ".ckpt/history-")
        return {key for key in keys - self.kept_keys() if not key.startswith(own)}

    def was_committed(self, key):
        return key.split("/")[1] in self.committed

    def check_values(self):
        """The witness verifies and compares all that it reports."""
        seen = Machine(self.bucket, self.variables).run(trainer_command("witness", 0, "env"))
        assert seen["resumed"] == seen["resumable"] == {self.newest}
        assert seen["listed"] == seen["manifest-loss"] == retained(self.steps)
        assert seen["history-loss"] == self.steps

    def compare_with_undisturbed(self, folder):
        command = trainer_command("train", self.newest, "bare")
        subprocess.run(command, cwd=folder, check=True, capture_output=True, timeout=HANG)
        theirs = {path.relative_to(folder).parts[1:]: path for path in folder.glob("run/check*/*")}
        ours = {tuple(key.split("/")[::2]): key for key in self.kept_keys()}
        assert self.has_folder or ours.keys() == theirs.keys()
        for name in WEIGHTS | TRAINING_STATE:
            assert (f"checkpoint-{self.newest}", name) in ours.keys() & theirs.keys()
        for place in ours.keys() & theirs.keys():
            if place[1] != "ckpt.json":  # which has an id and a time
                is_identical = self.bucket.read(ours[place]) == theirs[place].read_bytes()
                assert is_identical, ours[place]

    def prune(self):
        libckpt.Run(self.bucket.url).prune()


def kill_repeatedly(training, chance, trials):
    counts = Counter()
    while counts["kills"] < trials:
        moment = choose_moment(chance)
        words = [word for word in ("background", "slow") if chance.random() < 0.5]
        # The last step is a large one, since a backlog skips others.
        steps = 2 * LARGE_EVERY - training.newest % LARGE_EVERY
        machine = training.train(steps, *words, moment=moment)
        counts.update(["kills", *machine.interrupted] if machine.was_killed else ["ends"])
        counts["left a deletion undone"] += any(map(training.was_committed, training.check()))
    return counts


@pytest.mark.parametrize("has_folder", [False, True], ids=["a URL alone", "a folder and a remote"])
def test_a_run_outlives_its_machines(bucket, proxy, has_folder, tmp_path, pytestconfig, capsys):
    training, trials = Training(bucket, has_folder), pytestconfig.getoption("trials")
    counts = kill_repeatedly(training, random.Random(pytestconfig.getoption("seed")), trials)
    with capsys.disabled():
        print(f"\n{training.newest} steps:", *(f"{n} {k};" for k, n in counts.most_common()))
    for activity in [*AIMS, "left a deletion undone"]:
        assert counts[activity] >= trials / 20, activity
    assert len(training.steps) >= trials / 4

    training.train(3)
    training.check_values()
    training.compare_with_undisturbed(tmp_path)

    # For a day, what was never committed could be another trainer's upload.
    leftovers, unfinished = training.check(), bucket.unfinished()
    assert leftovers and unfinished and not any(map(training.was_committed, leftovers))
    training.prune()
    assert (training.check(), bucket.unfinished()) == (leftovers, unfinished)
    proxy.inject(aged(DAY + 60), "list uploads", times=None)
    training.prune()
    assert bucket.unfinished() == []
    assert training.check() == set()
    training.check_values()
