"""Errors, callbacks, signals and progress on the way into C and back."""

import errno
import io
import logging
import os
import pickle
import random
import signal
import sys
import threading
import time

import numpy as np
import pytest
from libckpt import _native
from libckpt._native import Dict, Reader, View, constants, options, progress
from libckpt._native.errors import Error, SafetensorError, failure
from libckpt._state import nested


class Sevens:
    """A transfer that gives sevens, and calls `hook` each time."""

    def __init__(self, hook=lambda: None):
        self.hook = hook

    def source(self, offset, buffer):
        self.hook()
        buffer[:] = 7

    sink = source


def behind(transfer, count=1, size=64):
    tensors = Dict()
    for index in range(count):
        tensors.add(f"t{index}", View(constants.U8, (size,), None, transfer, None))
    return tensors


def load(path):
    return nested.read(Reader.open(path, options()))


@pytest.fixture
def handle_signal():
    previous = {}
    yield lambda number, handler: previous.setdefault(number, signal.signal(number, handler))
    for number, handler in previous.items():
        signal.signal(number, handler)


@pytest.mark.parametrize(
    "status, number, builtin",
    [
        ("not_found", errno.ENOENT, FileNotFoundError),
        ("exists", errno.EEXIST, FileExistsError),
        ("io", errno.EACCES, PermissionError),
        ("no_space", errno.EDQUOT, OSError),
        ("no_memory", 0, MemoryError),
        ("damaged", 0, ValueError),
        ("unknown", 0, RuntimeError),
    ],
)
def test_an_error_is_also_a_builtin_and_survives_pickling(status, number, builtin):
    error = failure(status, "why", os_error=number)
    copy = pickle.loads(pickle.dumps(error))
    assert isinstance(copy, builtin) and isinstance(copy, SafetensorError)
    assert (copy.status, str(copy), getattr(copy, "errno", 0)) == (status, str(error), number)


def test_an_error_and_rng_that_version_1_0_pickled_still_load():
    error, rng = pickle.loads(
        b"(lp0\nclibckpt._errors\n_instance\np1\n(cexceptions\nValueError\np2\n(Vwhy\n"
        b"p3\ntp4\ntp5\nRp6\n(dp7\nVstatus\np8\nVdamaged\np9\nsbaccopy_reg\n_reconstruct"
        b"or\np10\n(clibckpt._rng\nGlobalGenerators\np11\nc__builtin__\nobject\np12\nN"
        b"tp13\nRp14\na."
    )
    assert isinstance(error, Error) and isinstance(error, ValueError)
    assert (error.status, str(error), repr(rng)) == ("damaged", "why", "libckpt.rng")


def test_a_missing_file_has_its_errno_and_path(tmp_path):
    with pytest.raises(FileNotFoundError, match="absent") as caught:
        load(tmp_path / "absent")
    assert (caught.value.errno, caught.value.status) == (errno.ENOENT, "not_found")


def test_names_may_hold_nul_and_paths_any_other_byte(tmp_path):
    path = tmp_path / os.fsdecode(b"\xff.safetensors")
    tensors = nested.flatten({"a\0b": np.ones(1), "": np.ones(1), "é": np.ones(1)})
    tensors.set_metadata({"": "\0", "k\0": ""})
    tensors.save(path, options())
    assert set(load(path)) == {"a\0b", "", "é"}
    assert Reader.open(path, options()).contents.metadata() == {"": "\0", "k\0": ""}
    with pytest.raises(ValueError, match="null byte"):
        tensors.save(f"{tmp_path}/a\0b", options())
    with pytest.raises(ValueError, match="surrogate"):
        nested.flatten({"\ud800": np.ones(1)})


def test_numbers_that_do_not_fit_are_refused_rather_than_wrapped(tmp_path):
    with pytest.raises(Error, match="out of range"):
        _native.Run.open(tmp_path, options()).save(2**64 + 5, _native.State())
    with pytest.raises(Error, match="keep_last is out of range"):
        _native.policy(keep_last=2**64 + 1)
    with pytest.raises(Error, match="out of range"):
        options(max_shard_size=-1)


def test_an_exception_in_a_transfer_is_raised_and_nothing_is_written(tmp_path):
    with pytest.raises(ZeroDivisionError):
        behind(Sevens(lambda: 1 / 0)).save(tmp_path / "f", options())
    assert not os.listdir(tmp_path)


def test_log_lines_reach_logging_and_a_handlers_exception_is_raised(tmp_path, caplog):
    state, run = _native.State(), _native.Run.open(tmp_path / "100%s", options())
    state.add("model", behind(Sevens()))
    with caplog.at_level(logging.INFO, "libckpt"):
        run.save(1, state)
        assert "100%s" in caplog.text and caplog.records[0].name == "libckpt"
        caplog.handler.addFilter(broken := lambda record: 1 / 0)
        with pytest.raises(ZeroDivisionError):
            run.save(2, state)
        caplog.handler.removeFilter(broken)


def test_ctrl_c_cancels_a_save_and_keeps_the_old_file(tmp_path, handle_signal):
    handle_signal(signal.SIGINT, signal.default_int_handler)
    (tmp_path / "f").write_text("old")
    with pytest.raises(KeyboardInterrupt):
        behind(Sevens(lambda: signal.raise_signal(signal.SIGINT))).save(tmp_path / "f", options())
    assert os.listdir(tmp_path) == ["f"] and (tmp_path / "f").read_text() == "old"
    assert signal.getsignal(signal.SIGINT) is signal.default_int_handler


def test_a_handler_that_saves_waits_for_the_save_in_progress(tmp_path, handle_signal):
    seen = []
    handle_signal(signal.SIGTERM, lambda *_: seen.append(os.listdir(tmp_path)))
    behind(Sevens(lambda: signal.raise_signal(signal.SIGTERM))).save(tmp_path / "f", options())
    assert seen == [["f"]]


def test_a_handler_set_by_a_handler_stays(tmp_path, handle_signal):
    handle_signal(signal.SIGINT, lambda *_: signal.signal(signal.SIGINT, signal.SIG_IGN))
    behind(Sevens(lambda: signal.raise_signal(signal.SIGINT))).save(tmp_path / "f", options())
    assert signal.getsignal(signal.SIGINT) is signal.SIG_IGN and load(tmp_path / "f")


def send_later(go, delay, number):
    go.acquire()
    time.sleep(delay)
    os.kill(os.getpid(), number)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGUSR1])
def test_a_signal_at_any_moment_is_raised_and_never_spoils_a_file(tmp_path, handle_signal, number):
    handle_signal(number, signal.default_int_handler)
    chance, path, tensors = random.Random(1), tmp_path / "f", behind(Sevens(), count=300)
    for _ in range(150):
        go = threading.Lock()
        go.acquire()

        sender = threading.Thread(target=send_later, args=(go, chance.uniform(0, 0.006), number))
        sender.start()
        with pytest.raises(KeyboardInterrupt):
            go.release()
            for _ in range(5000):
                tensors.save(path, options(durable=False))
        sender.join()
        assert signal.getsignal(number) is signal.default_int_handler
        if os.listdir(tmp_path):
            assert os.listdir(tmp_path) == ["f"]
            assert (np.stack(list(load(path).values())) == 7).all()


@pytest.mark.parametrize("terminal", [True, False])
def test_a_long_call_shows_a_bar_only_on_a_terminal(tmp_path, monkeypatch, terminal):
    stderr = io.StringIO()
    stderr.isatty = lambda: terminal
    monkeypatch.setattr(sys, "stderr", stderr)
    monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
    behind(Sevens(), size=64 << 20).save(tmp_path / "f", options(durable=False))
    assert ("saving" in stderr.getvalue()) == terminal
