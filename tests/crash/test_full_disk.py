"""A filesystem that is really full: a small tmpfs, in a mount namespace of the test's own."""

import os
import shutil
import subprocess
import sys
from contextlib import contextmanager
from pathlib import Path

import pytest
from training import CKPT, HANG, Training, accuracy

STEPS = 8
PRUNE = ["prune", "run", "--keep-last", 2, "--keep-best", 2]


@contextmanager
def only(room, resource, disk):
    """Leaves that many blocks or inodes free."""
    ballast = disk / "ballast"
    ballast.mkdir()
    free = os.statvfs(disk)
    if resource == "blocks":
        (ballast / "0").write_bytes(bytes((free.f_bavail - room) * free.f_frsize))
        assert os.statvfs(disk).f_bavail == room
    else:
        for name in range(free.f_favail - room):
            (ballast / str(name)).touch()
        assert os.statvfs(disk).f_favail == room
    yield
    shutil.rmtree(ballast)


def save(training, *words):
    return training.try_to_train(1, "bare", *words)


def save_behind(training):
    return save(training, "background")


def save_compressed(training):
    return save(training, "compressed")


def score(training):
    result = training.run(CKPT, "score", "run", 1, f"accuracy={accuracy(1)}")
    training.note("scoring 1\nscored 1" if result.returncode == 0 else "")
    return result


def export(training):
    result = training.run(CKPT, "export", "run", "export", "--step", STEPS)
    training.note(f"exporting {STEPS}\nexported {STEPS}" if result.returncode == 0 else "")
    return result


def prune(training, *rules):
    """It is the way out, so it must work with no room at all."""
    result = training.run(CKPT, *PRUNE, *rules)
    assert result.returncode == 0, result.stderr
    assert training.check()["listed"] == {3, 6, 7, 8}
    assert save(training, "hoarding").returncode == 0
    return result


def prune_and_strip(training):
    return prune(training, "--keep-training", 1)


def strip(training):
    return training.run(CKPT, "prune", "run", "--keep-training", 1)


OPERATIONS = [save, save_behind, save_compressed, score, export, prune, prune_and_strip, strip]


def squeeze(operation, resource, disk):
    """Tries with no room, and then with more and more, until nothing is in the way."""
    for room in range(100):
        training = Training(disk / "training")
        training.train(STEPS - 2, "hoarding")
        training.train(2, "hoarding", "bare")
        with only(room, resource, disk):
            result = operation(training)
            complained = "warning" in result.stderr or result.returncode != 0
            assert result.returncode in (0, 1), result
            assert not complained or "no space left on device" in result.stderr, result
            training.check()
            assert result.returncode == 0 or not training.debris(), training.debris()
        training.check_recovery()
        shutil.rmtree(training.folder)
        if not complained:
            return room
    raise AssertionError("there was never enough room")


@pytest.mark.parametrize("resource", ["blocks", "inodes"])
@pytest.mark.parametrize("operation", OPERATIONS, ids=lambda operation: operation.__name__)
def test_a_full_disk_is_named_and_loses_nothing(tmp_path, capsys, operation, resource):
    unshare = ["unshare", "-m" if os.geteuid() == 0 else "-rm"]
    mount = 'mount -t tmpfs -o size=2m,nr_inodes=200 tmpfs "$0" && exec "$@"'
    script = [sys.executable, __file__, operation.__name__, resource, tmp_path]
    result = subprocess.run(
        [*unshare, "sh", "-c", mount, tmp_path, *script],
        capture_output=True,
        text=True,
        timeout=HANG,
    )
    assert result.returncode == 0, result.stderr
    needed = int(result.stdout)
    with capsys.disabled():
        print(f" {operation.__name__} needs {needed} {resource}")
    assert (needed == 0) == (operation in (prune, prune_and_strip))


if __name__ == "__main__":
    # Anywhere else, this would fill a disk that others use.
    assert os.path.ismount(sys.argv[3]) and not os.listdir(sys.argv[3])
    print(squeeze(globals()[sys.argv[1]], sys.argv[2], Path(sys.argv[3])))
