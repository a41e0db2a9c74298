"""Python and the command, when a process that has been stopped holds the run's lock."""

import fcntl
import os
import signal
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROGRAM, make_run, steps

SETUP = "import libckpt, numpy; run = libckpt.Run('run'); state = {'model': {'w': numpy.ones(2)}}"
PYTHON = [
    "run.save(3, state)",
    "run.latest().pin()",
    "run.save(3, state, wait=False).result()",
    "run.save(3, state, wait=False, copy=False); run.save(4, state, wait=False)",
    "run.save(3, state, wait=False); run.close()",
]
COMMANDS = ["prune run --keep-last 1", "score run 2 late=1"]


def start(*words):
    def hear_ctrl_c():
        signal.signal(signal.SIGINT, signal.SIG_DFL)

    return subprocess.Popen(words, stderr=subprocess.PIPE, text=True, preexec_fn=hear_ctrl_c)


def start_python(code):
    return start(sys.executable, "-c", f"{SETUP}; {code}")


def assert_says_what_it_waits_for(process):
    wanted = f"waiting for process {os.getpid()} to release {os.getcwd()}/run/.ckpt/lock"
    assert any(wanted in line for line in process.stderr), process.args


@pytest.fixture
def lock():
    make_run("run", {1: 0.5, 2: 0.4})
    with open("run/.ckpt/lock") as file:
        fcntl.flock(file, fcntl.LOCK_EX)
        yield file


def test_each_wait_is_explained_and_ends_at_ctrl_c(lock):
    waiting = [*map(start_python, PYTHON), *(start(PROGRAM, *each.split()) for each in COMMANDS)]
    at_exit = start_python("run.save(3, state, wait=False)")
    for process in (*waiting, at_exit):
        assert_says_what_it_waits_for(process)
        process.send_signal(signal.SIGINT)
        process.communicate(timeout=60)
    assert {process.returncode for process in waiting} == {-signal.SIGINT}
    assert steps(Path("run")) == [1, 2] and not list(Path("run/.ckpt").glob("work-*"))


def test_a_save_goes_on_once_the_lock_is_released(lock):
    process = start_python("run.save(3, state, wait=False).result()")
    assert_says_what_it_waits_for(process)
    lock.close()
    assert process.communicate(timeout=60)[1] == "" and process.returncode == 0
    assert steps(Path("run")) == [1, 2, 3]
