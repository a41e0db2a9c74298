"""A folder that trainer.c works in, what it has acknowledged there, and what must then hold."""

import json
import mmap
import os
import subprocess
from collections import defaultdict
from contextlib import contextmanager

CKPT = os.path.abspath(os.environ["CKPT"])
TRAINER = os.path.abspath(os.environ["CKPT_TRAINER"])
HANG = 300  # seconds; it only turns a hang into a failure
FOREIGN = ["run/notes.txt", "run/logs/events", "run/checkpoint-final/model.bin", "export.txt"]


def loss(step):
    return step * 37 % 101


def accuracy(step):
    return step * 29 % 103


def retained(newest, badness=loss):
    """What the trainer's policy keeps of the steps from 1 to `newest`."""
    steps = range(1, newest + 1)
    return {*steps[-2:], *sorted(steps, key=badness)[:2], *steps[15::16]}


def events(output):
    """The steps of each kind of line."""
    steps = defaultdict(set)
    for line in output.splitlines():
        event, step = line.split()
        steps[event].add(int(step))
    return steps


class Training:
    def __init__(self, folder, *words, badness=loss):
        self.folder, self.words, self.badness = folder, words, badness
        self.said = defaultdict(set)
        for name in FOREIGN:
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_text(name)

    @contextmanager
    def start(self, role, steps, *words):
        pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
        command = [TRAINER, role, str(steps), *self.words, *words]
        with subprocess.Popen(command, cwd=self.folder, text=True, **pipes) as process:
            try:
                yield process
            finally:
                process.kill()

    def run(self, *command):
        command = [*map(str, command)]
        return subprocess.run(
            command, cwd=self.folder, capture_output=True, text=True, timeout=HANG
        )

    def note(self, output):
        for event, steps in events(output).items():
            self.said[event] |= steps

    def try_to_train(self, steps, *words):
        result = self.run(TRAINER, "train", steps, *self.words, *words)
        self.note(result.stdout)
        return result

    def train(self, steps, *words):
        warning = self.due_warning()
        result = self.try_to_train(steps, *words)
        assert (result.returncode, result.stderr) == (0, warning)

    def due_warning(self):
        """A lock alone may be all that is left of a lost run, so a start must say so."""
        private = [path.name for path in self.folder.glob("run/.ckpt/[!.]*")]
        if private != ["lock"] or any(self.folder.glob("run/checkpoint-*/ckpt.json")):
            return ""
        return (
            f"warning: {self.folder.resolve()}/run has no checkpoint, but has been in use before, "
            "so training starts afresh; if any save has succeeded, put the checkpoints back to "
            "resume, or move its .ckpt folder away if that is meant\n"
        )

    def torn_warning(self):
        """A kill can stop a write between two pages, and whoever reads the history is told."""
        path, torn, offset = self.folder.resolve() / "run/.ckpt/history.jsonl", 0, 0
        for line in path.read_bytes().splitlines() if path.exists() else ():
            torn += not line.endswith(b"}}") and (offset + len(line)) % mmap.PAGESIZE == 0
            offset += len(line) + 1
        if not torn:
            return ""
        return (
            f"warning: {path}: {torn} of its lines are torn or fail their checksums, so scores of "
            "deleted checkpoints may be missing\n"
        )

    def last(self, *kinds):
        return max((step for kind in kinds for step in self.said[kind]), default=0)

    def exported_step(self):
        export = self.folder / "export"
        if not export.exists():
            return 0
        return json.loads((export / "config.json").read_text())["step"]

    def debris(self):
        """Whatever is there that is neither foreign, nor listed by a manifest, nor permanent."""
        known = {"run", "run/.ckpt", *FOREIGN, *map(os.path.dirname, FOREIGN), "export"}
        known |= {f"run/.ckpt/{name}" for name in ["lock", "policy.json", "history.jsonl"]}
        for path in self.folder.glob("run/checkpoint-*/ckpt.json"):
            manifest, home = json.loads(path.read_text()), f"run/{path.parent.name}"
            names = [name for item in manifest["items"].values() for name in item["files"]]
            known |= {home, *(f"{home}/{name}" for name in [*names, *manifest["files"], path.name])}
        found = {str(path.relative_to(self.folder)) for path in self.folder.rglob("*")}
        return {name for name in found - known if not name.startswith("export/")}

    def check(self):
        """Asserts what holds after any fault. The witness verifies and compares all it reports."""
        exported = self.exported_step()
        result = self.run(TRAINER, "witness", exported, *self.words)
        assert (result.returncode, result.stderr) == (0, self.due_warning() + self.torn_warning())
        seen = events(result.stdout)
        (newest,) = seen["resumed"]
        assert self.last("saved", "resumed") <= newest <= self.last("saving")
        assert newest == max(seen["listed"], default=0)
        assert retained(newest, self.badness) <= seen["listed"]
        assert seen["manifest-loss"] == seen["listed"]
        assert seen["history-loss"] == set(range(1, newest + 1))
        assert self.said["scored"] & seen["listed"] <= seen["manifest-accuracy"]
        assert self.said["scored"] <= seen["history-accuracy"] <= self.said["scoring"]
        assert exported >= self.last("exported")
        assert exported in {0, *self.said["exporting"]}
        for name in FOREIGN:
            assert (self.folder / name).read_text() == name
        # What has been seen once must stay, acknowledged or not.
        self.said["resumed"].add(newest)
        self.said["exported"].add(exported)
        return seen

    def check_tidy(self):
        """Asserts the same, and that there is nothing more than the policy keeps."""
        seen = self.check()
        newest = max(seen["listed"])
        assert seen["listed"] == retained(newest, self.badness)
        assert seen["resumable"] == {newest}
        assert self.debris() == set()

    def check_recovery(self):
        self.train(1)
        self.check_tidy()
