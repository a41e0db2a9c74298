"""A run in the lower layer of a real overlay, in a mount namespace of the test's own."""

import errno
import logging
import os
import subprocess
import sys
from pathlib import Path

import libckpt
import numpy as np
import pytest
from libckpt.numpy import load_file

MOUNT = "mount -t overlay -o lowerdir=lower,upperdir=upper,workdir=work,userxattr overlay merged"


def state(value):
    return {"model": {"w": np.full(8, value, np.float32)}, "optimizer": {"m": np.zeros(8)}}


def value_in(folder):
    return load_file(folder / "model.safetensors")["w"][0]


def values(folder):
    return {int(each.name.split("-")[1]): value_in(each) for each in folder.glob("checkpoint-*")}


def bake(image):
    with libckpt.Run(image / "run") as run:
        for step in (1, 2, 3, 4):
            run.save(step, state(step), {"loss": step})
        run.save(3, state(3), {"loss": 3}, if_exists="overwrite", rewind=True)
        run.export(image / "release", step=1)
    (image / "release/README.md").write_text("mine")
    (image / "run/checkpoint-3/notes").mkdir(mode=0o700)
    (image / "run/checkpoint-3/notes/link").symlink_to("../ckpt.json")


def prune(run):
    run.prune(keep_last=1, rewound=True)
    assert values(run.path) == {3: 3} and not list(run.path.glob(".ckpt/rewound-*"))


def overwrite(run):
    run.save(3, state(9), {"loss": 9}, if_exists="overwrite")
    assert values(run.path) == {1: 1, 2: 2, 3: 9}
    return "not saved with it"


def rewind(run):
    run.save(1, state(9), {"loss": 9}, if_exists="overwrite", rewind=True)
    (moved,) = run.path.glob(".ckpt/rewound-*/checkpoint-3")
    assert values(run.path) == {1: 9} and values(moved.parent) == {2: 2, 3: 3}
    assert libckpt.verify(moved) and (moved / "notes").stat().st_mode & 0o777 == 0o700
    assert os.readlink(moved / "notes/link") == "../ckpt.json"


def move_damage_aside(run):
    (run.path / "checkpoint-3/optimizer.safetensors").unlink()
    run.save(3, state(9))
    (moved,) = run.path.glob(".ckpt/damaged-*")
    assert values(run.path) == {1: 1, 2: 2, 3: 9} and values(moved) == {3: 3}
    return "moved the damaged"


def export(run):
    release = run.export("release", step=2)
    assert value_in(release) == 2 and (release / "README.md").read_text() == "mine"


def play(operation):
    """The operation returns some words of the one warning that it expects, if any."""
    for folder in ("lower", "upper", "work", "merged"):
        os.mkdir(folder)
    bake(Path("lower"))
    subprocess.run(MOUNT.split(), check=True)
    os.chdir("merged")
    with pytest.raises(OSError, check=lambda error: error.errno == errno.EXDEV):
        os.rename("run/checkpoint-1", "run/elsewhere")
    warnings = []
    logging.getLogger("libckpt").addFilter(lambda record: warnings.append(record.getMessage()))
    with libckpt.Run("run") as run:
        words = operation(run)
    assert [words in each for each in warnings] == [True] if words else not warnings, warnings
    assert libckpt.verify("run") and libckpt.verify("release")
    signs = "work-", "pending-", "waiting-", "deleted"
    assert not [each for each in Path().rglob("*") if any(sign in each.name for sign in signs)]


@pytest.mark.parametrize("operation", [prune, overwrite, rewind, move_damage_aside, export])
def test_a_run_in_a_lower_layer_can_be_changed(tmp_path, operation):
    unshare = ["unshare", "-m" if os.geteuid() == 0 else "-rm"]
    mount = 'mount -t tmpfs tmpfs "$0" && cd "$0" && exec "$@"'  # An overlay cannot be the upper.
    script = [sys.executable, __file__, operation.__name__]
    result = subprocess.run(
        [*unshare, "sh", "-c", mount, tmp_path, *script], capture_output=True, text=True
    )
    assert result.returncode == 0, result.stderr


if __name__ == "__main__":
    play(globals()[sys.argv[1]])
