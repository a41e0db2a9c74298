"""Copies the golden files of a release, and compares what they give."""

import hashlib
import json
import shutil
from pathlib import Path

import numpy as np
from contents_1_0 import state
from contents_1_1 import HERE
from libckpt import Run

STORES = {"adopted-store", "long-store", "rewound-store", "store"}


def unpack(release, folder):
    """Copies a release's files into `folder`, and puts back what git does not keep."""
    copy = Path(shutil.copytree(Path(__file__).parent / release, folder / release))
    record = copy / "NOT_IN_GIT.json"
    if record.exists():
        lost = json.loads(record.read_text())
        for name in lost["empty folders"]:
            (copy / name).mkdir(parents=True, exist_ok=True)
        for first, *others in lost["hard links"]:
            for name in others:
                (copy / name).unlink()
                (copy / name).hardlink_to(copy / first)
        for name in lost["read-only"]:
            (copy / name).chmod(0o444)
    return copy


def place_of(name):
    """What opens this entry of the current folder: a store needs its URL."""
    return f"{HERE}/{name}" if name in STORES else name


def digests_of(folder):
    return {
        str(path.relative_to(folder)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in folder.rglob("*")
        if path.is_file()
    }


def check_sums(folder, sha256_of_sums):
    lines = (folder / "SHA256SUMS").read_text().splitlines()
    listed = {name: digest for digest, name in map(str.split, lines)}
    assert digests_of(folder) == listed | {"SHA256SUMS": sha256_of_sums}


def exactly(value):
    """A form that is equal only for the same types and the same bits."""
    if isinstance(value, np.ndarray | np.generic):
        return type(value), value.dtype, value.shape, value.tobytes()
    if isinstance(value, dict):
        return type(value), {key: exactly(each) for key, each in value.items()}
    if isinstance(value, list | tuple):
        return type(value), [exactly(each) for each in value]
    return (type(value), value) if isinstance(value, set | frozenset) else repr(value)


def resumed(run, *step):
    target = state(0)
    found = run.resume(target, *step)
    assert exactly(target) == exactly(state(found.step))
    return found.step


def models(folder):
    return exactly({each.step: each.load("model") for each in Run(folder).checkpoints()})
