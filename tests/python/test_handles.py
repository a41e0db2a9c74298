"""No use of a handle crashes the interpreter. What could crash runs in a process of its own."""

import copy
import os
import subprocess
import sys
import textwrap

import pytest
from libckpt import _native

PRELUDE = """
import gc, os, threading, numpy as np, libckpt
from libckpt import _native
from libckpt._state import nested
from libckpt._native import Dict, Reader, View, constants, options
values = np.arange(1 << 20)
nested.flatten({"x": values}).save("f", options(durable=False))
def is_right(loaded): return (loaded["x"] == values).all()
"""


def survives(tmp_path, script):
    folders = os.pathsep.join(map(os.path.abspath, sys.path))
    environment = {**os.environ, "MALLOC_PERTURB_": "165", "PYTHONPATH": folders}
    command = [sys.executable, "-c", PRELUDE + textwrap.dedent(script)]
    result = subprocess.run(command, cwd=tmp_path, env=environment, capture_output=True, text=True)
    assert (result.returncode, result.stderr) == (0, "")
    return result.stdout


def test_closing_during_a_call_lets_it_finish(tmp_path):
    script = """
        class Closer:
            def sink(self, offset, buffer):
                reader.close(), targets.close(), parts.append(bytes(buffer))
        reader, targets, parts = Reader.open("f", options()), Dict(), []
        before = len(os.listdir("/proc/self/fd"))
        targets.add("x", View(constants.I64, values.shape, None, Closer(), None))
        reader.read(targets)
        assert b"".join(parts) == values.tobytes()
        assert len(os.listdir("/proc/self/fd")) < before
    """
    survives(tmp_path, script)


def test_threads_that_race_a_close_get_values_or_an_error(tmp_path):
    script = """
        def use(reader, started):
            try:
                while True:
                    started.set()
                    assert is_right(nested.read(reader))
            except libckpt.Error as error:
                assert "closed" in str(error)
        for _ in range(20):
            reader, started = Reader.open("f", options()), threading.Event()
            threads = [threading.Thread(target=use, args=(reader, started)) for _ in range(3)]
            [thread.start() for thread in threads]
            started.wait(), reader.close()
            [thread.join() for thread in threads]
    """
    survives(tmp_path, script)


def test_a_finalizer_in_a_cycle_can_use_its_handles(tmp_path):
    script = """
        class Holder:
            def __del__(self):
                print(is_right(nested.read(self.reader)), is_right(self.mapped))
        reader = Reader.open("f", options())
        mapped, holder = nested.unflatten(reader.map()), Holder()
        holder.reader, holder.mapped, holder.cycle = reader, mapped, holder
        del reader, mapped, holder
        gc.collect()
    """
    assert survives(tmp_path, script) == "True True\n"


def test_arrays_outlive_their_reader_and_file(tmp_path):
    script = """
        with Reader.open("f", options()) as reader:
            both = [nested.unflatten(held) for held in (reader.map(), reader.load())]
        os.unlink("f"), gc.collect()
        assert all(map(is_right, both))
    """
    survives(tmp_path, script)


def test_exit_with_a_daemon_thread_inside_a_call(tmp_path):
    script = """
        def work():
            while True:
                nested.read(reader), busy.set()
        reader, busy = Reader.open("f", options()), threading.Event()
        threading.Thread(target=work, daemon=True).start()
        busy.wait()
    """
    survives(tmp_path, script)


def test_a_forked_child_uses_and_frees_only_its_own_handles(tmp_path):
    script = """
        reader, run = Reader.open("f", options()), _native.Run.open("run", options())
        staging = run.begin(1)
        if os.fork() == 0:
            raise SystemExit(not is_right(nested.read(reader)))
        assert os.wait()[1] == 0 and os.path.isdir(staging.path)
        run.close(), staging.close()
        assert not os.path.exists(staging.path)
    """
    survives(tmp_path, script)


def test_a_handle_cannot_be_copied(tmp_path):
    with pytest.raises(TypeError, match="cannot be pickled or copied"):
        copy.deepcopy(_native.Run.open(tmp_path, _native.options()))
