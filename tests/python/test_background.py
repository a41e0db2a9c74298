"""Background saves: their values, their failures, and the end of the process."""

import contextlib
import gc
import os
import resource
import subprocess
import sys
import textwrap
import weakref
from copy import deepcopy
from pathlib import Path

import libckpt
import numpy as np
import pytest
from libckpt import Run
from run_support import at, steps

both_modes = pytest.mark.parametrize("copy", [True, False])


def large(value=1):
    return {"model": {"w": np.full(1 << 22, value, np.float32)}}


@contextlib.contextmanager
def small_disk():
    """Writes fail past 1 MiB in a file."""
    before = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 20, before[1]))
    try:
        yield
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, before)


def errors(caplog):
    return [record for record in caplog.records if record.levelname == "ERROR"]


@both_modes
def test_the_values_are_those_of_the_call(tmp_path, copy):
    run, state = Run(tmp_path), large(0)
    for step in range(3):
        job = run.save(step, state, {"loss": step}, wait=False, copy=copy)
        if not copy:
            job.wait_captured()
        state["model"]["w"] += 1
    assert steps(run) == [0, 1, 2]
    assert all((each.load("model")["w"] == each.step).all() for each in run.checkpoints())


def test_a_job_outlives_its_run(tmp_path):
    with Run(tmp_path, keep_last=1) as run:
        first, second = (run.save(step, at(step), wait=False) for step in (1, 2))
    assert second.done() and repr(second) == "<libckpt.Job for step 2: done>"
    assert second.result().step == 2 and first.result() is None


def test_only_a_background_save_goes_without_a_copy(tmp_path):
    with pytest.raises(ValueError, match="wait=False"):
        Run(tmp_path).save(1, at(1), copy=False)


def test_borrowed_arrays_live_until_they_are_captured(tmp_path):
    run, state = Run(tmp_path), large(7)
    array = weakref.ref(state["model"]["w"])
    run.save(1, state, wait=False, copy=False)
    del state
    gc.collect()
    assert array() is not None
    run.wait()
    assert array() is None and (run.latest().load("model")["w"] == 7).all()


@both_modes
@pytest.mark.parametrize("teller", ["result", "wait", "save", "start", "close"])
def test_a_failure_is_reported_once(tmp_path, caplog, teller, copy):
    with Run(tmp_path) as run, small_disk():
        job = run.save(1, large(), wait=False, copy=copy)
        tellers = {
            "result": job.result,
            "wait": run.wait,
            "save": lambda: run.save(2, at(2)),
            "start": lambda: run.save(2, at(2), wait=False),
            "close": run.close,
        }
        with pytest.raises(OSError, match="too large"):
            tellers[teller]()
    assert steps(Run(tmp_path)) == [] and not errors(caplog)


def test_the_end_of_a_block_raises_the_failure(tmp_path):
    with small_disk(), pytest.raises(OSError, match="too large"), Run(tmp_path) as run:
        run.save(1, large(), wait=False)


def test_a_failure_does_not_hide_another_exception(tmp_path, caplog):
    with small_disk(), pytest.raises(KeyError), Run(tmp_path) as run:
        run.save(1, large(), wait=False)
        raise KeyError
    assert len(errors(caplog)) == 1 and "too large" in caplog.text


@both_modes
def test_a_dropped_run_loses_neither_the_save_nor_its_failure(tmp_path, caplog, copy):
    Run(tmp_path).save(1, large(), wait=False, copy=copy)
    with small_disk():
        Run(tmp_path).save(2, large(), wait=False, copy=copy)
    assert steps(Run(tmp_path)) == [1] and len(errors(caplog)) == 1


def script(folder, body):
    start = """
        import multiprocessing, os, resource, sys, libckpt, numpy
        run = libckpt.Run("out")
        def save():
            run.save(1, {"model": {"w": numpy.ones(1 << 22)}}, wait=False, copy=False)
    """
    (folder / "script.py").write_text(textwrap.dedent(start) + body)
    # From 3.12, Python warns of any fork beside a thread.
    command = [sys.executable, "-Wignore:This process:DeprecationWarning", folder / "script.py"]
    environment = {**os.environ, "PYTHONPATH": str(Path(libckpt.__file__).parents[1])}
    options = {"capture_output": True, "text": True, "check": True, "timeout": 60}
    return subprocess.run(command, cwd=folder, env=environment, **options).stderr


@pytest.mark.parametrize(
    "body",
    [
        "save()",
        "multiprocessing.get_context('fork').Process(target=save).start()",
        "save(); os.fork() or sys.exit(); assert os.wait()[1] == 0",
    ],
    ids=["main", "process", "forked"],
)
def test_exit_waits_for_the_save(tmp_path, body):
    assert script(tmp_path, body) == ""
    assert (Run(tmp_path / "out").latest().load("model")["w"] == 1).all()


@pytest.mark.parametrize("parent", ["pass", "run.wait()"])
def test_a_forked_child_waits_for_a_save_through_an_inherited_run(tmp_path, parent):
    body = f"""
        run.save(0, {{"model": {{"w": numpy.zeros(4)}}}}, wait=False)
        {parent}
        multiprocessing.get_context("fork").Process(target=save).start()
    """
    said = script(tmp_path, textwrap.dedent(body))
    assert (Run(tmp_path / "out").latest().load("model")["w"] == 1).all(), said


def test_exit_reports_a_failure(tmp_path):
    said = script(tmp_path, "resource.setrlimit(resource.RLIMIT_FSIZE, (4096, 4096)); save()")
    assert said.count("too large") == 1


def test_attachments_are_those_of_the_call(tmp_path):
    class Tokenizer:
        text = "before"

        def save_pretrained(self, folder):
            Path(folder, "vocab.txt").write_text(self.text)

    tokenizer, notes = Tokenizer(), tmp_path / "notes.txt"
    notes.write_text("before")
    files = [tokenizer, notes, {"second": tokenizer}]
    job = Run(tmp_path / "out").save(1, large(), files=files, wait=False, copy=False)
    tokenizer.text = "after"
    notes.write_text("after")
    for name in ("vocab.txt", "notes.txt", "second/vocab.txt"):
        assert job.result().file(name).read_text() == "before"


@both_modes
@pytest.mark.parametrize(
    "options", [{}, {"dedupe": True, "max_shard_size": "3MB"}], ids=["whole", "shards"]
)
@pytest.mark.parametrize("compress", [False, True])
def test_nothing_is_read_once_captured(tmp_path, compress, options, copy):
    random = np.random.default_rng(0)
    weight, moment = random.random((2, 1200, 1024), np.float32)
    state = {
        "model": {"w": weight, "tied": weight, "turned": weight.T, "none": weight[:0]},
        "optimizer": {"state": {0: {"m": [moment, moment[::-2]]}}, "betas": [0.9] * 100},
        "position": {"epoch": 3},
    }
    expected = deepcopy(state)
    (notes := tmp_path / "notes").mkdir()
    (notes / "empty").touch()
    (notes / "long").write_bytes(text := random.bytes(5 << 20))

    run = Run(tmp_path / "run", compress=compress, **options)
    job = run.save(1, state, files=[notes], wait=False, copy=copy)
    (notes / "long").write_bytes(b"later")
    state["optimizer"]["betas"].clear()
    if not copy:
        job.wait_captured()
    moment[::-1] = weight[::-1] = -1

    saved = job.result()
    np.testing.assert_equal({name: saved.load(name) for name in state}, expected)
    assert (saved.path / "notes/long").read_bytes() == text
    assert (saved.path / "notes/empty").read_bytes() == b""
    assert any(saved.path.glob("*.ckptz")) == compress
