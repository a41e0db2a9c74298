"""Every binding deletes on a filesystem without locks once a single writer is declared."""

import os
import sys

import libckpt
import numpy as np
import pytest
from programs import BUILD, output

WITHOUT_LOCKS = """
#include <errno.h>
int flock(int fd, int operation) { errno = ENOSYS; return -1; }
"""
SWEEP = 'metric = "loss", mode = "min", keep_best = 1'
LEFT = {"prune": [2], "sweep": [1]}


@pytest.fixture(scope="module")
def without_locks(tmp_path_factory):
    """A library to preload, with which flock answers as it does on Lustre with noflock."""
    library = tmp_path_factory.mktemp("shim") / "without_locks.so"
    output("cc", "-shared", "-fPIC", "-xc", "-", "-o", library, input=WITHOUT_LOCKS)
    return str(library)


@pytest.fixture(params=LEFT)
def action(request):
    return request.param


@pytest.fixture
def check(without_locks, action):
    """Runs a command without the declaration and with it, and looks at what each leaves."""

    def run_both(command):
        with libckpt.Run("search/run") as run:
            for step in (1, 2):
                run.save(step, {"model": {"w": np.zeros(1)}}, metrics={"loss": step})
            for declared in (False, True):
                output(*command(declared), env=os.environ | {"LD_PRELOAD": without_locks})
                steps = sorted(int(path.name[-1]) for path in run.path.glob("checkpoint-*"))
                assert steps == (LEFT[action] if declared else [1, 2])

    return run_both


def test_lua(lua, action, check):
    script = {
        "prune": 'assert(ckpt.Run("search/run", { keep_last = 1, single_writer = %s })):prune()',
        "sweep": f'ckpt.sweep("search", {{ {SWEEP}, final = true, single_writer = %s }})',
    }[action]
    check(lambda declared: [lua, "-e", "ckpt = require 'ckpt' " + script % str(declared).lower()])


def test_python(action, check):
    call = {
        "prune": 'libckpt.Run("search/run", keep_last=1, single_writer=%s).prune()',
        "sweep": f'libckpt.sweep("search", {SWEEP}, final=True, single_writer=%s)',
    }[action]
    script = f"import libckpt\ntry: {call}\nexcept OSError: pass"
    check(lambda declared: [sys.executable, "-c", script % declared])


def test_command_line(action, check):
    line = {
        "prune": '"$0" prune search/run --keep-last 1 %s',
        "sweep": '"$0" sweep search --metric loss --mode min --keep-best 1 --final %s',
    }[action]
    program = BUILD / "bindings/cli/ckpt"
    check(
        lambda declared: [
            "sh",
            "-c",
            line % ("--single-writer" if declared else "2>&1 | grep -e --single-writer"),
            program,
        ]
    )
