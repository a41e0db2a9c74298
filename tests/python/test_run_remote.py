"""A run with a store: what waits for its uploads, what does not, and how programs end."""

import gc
import logging
import os
import shutil
import signal
import subprocess
import sys
import threading
from pathlib import Path

import libckpt
import pytest
from libckpt import Run
from libckpt._native import progress
from run_support import at, steps, visible
from store_support import PATIENCE, Gate, Unreliable, refuse, refuse_tensors


def uploaded(url):
    return steps(Run(url))


def test_a_run_resumes_on_an_empty_disk(url, tmp_path):
    with Run(tmp_path / "a", remote=url, keep_last=2, keep_local=1) as run:
        assert (run.path, run.remote) == (tmp_path / "a", url)
        for step in (1, 2, 3):
            run.save(step, at(step))
        run.wait()
        places = [(each.step, each.local, each.uploaded) for each in run.checkpoints()]
        assert places == [(2, False, True), (3, True, True)]
        assert f"keep_local=1, remote={url!r}" in repr(run)
    assert "<td>store</td>" in run._repr_html_() and "<td>both</td>" in run._repr_html_()
    state = at(0)
    with Run(tmp_path / "b", remote=url) as run:
        assert run.resume(state).path == tmp_path / "b/checkpoint-3"
    assert state["optimizer"] == {"step": 3}


def test_a_checkpoint_stays_readable_after_its_local_copy_has_gone(url, tmp_path):
    with Run(tmp_path / "out", remote=url, keep_local=1) as run:
        saved = run.save(1, at(1), files={"notes.txt": b"hello"})
        run.wait()
        found = run.latest()
        run.save(2, at(2))
    for each in (saved, found):
        assert not each.path.exists()
        assert each.load("optimizer") == {"step": 1}
        assert each.file("notes.txt").read_text() == "hello"


def test_a_score_of_what_a_save_returns_reaches_the_store_and_export_best(url, tmp_path):
    ranking = {"metric": "loss", "mode": "min", "export_best": tmp_path / "best"}
    with Run(tmp_path / "out", remote=url, **ranking) as run:
        saved = run.save(1, at(1))
    saved.score(loss=0.5)
    assert not libckpt.diff(tmp_path / "best", Run(url).best())


def test_a_save_to_a_url_alone_is_in_the_store_when_it_returns(url):
    with Run(url) as run:
        assert run.path == run.remote == url and repr(run).count(url) == 1
        assert run.save(1, at(1)).uploaded
        assert run.save(2, at(2), wait=False).result().uploaded
        with run.stage(3, at(3)) as folder:
            (folder / "notes.txt").write_text("hello")
        assert uploaded(url) == [1, 2, 3]


def test_the_environment_names_the_store(url, tmp_path, monkeypatch):
    monkeypatch.setenv("CKPT_REMOTE", url)
    monkeypatch.setenv("CKPT_KEEP_LOCAL", "1")
    with Run.from_env(path=tmp_path / "out") as run:
        assert run.remote == url
        for step in (1, 2):
            run.save(step, at(step))
    assert (uploaded(url), visible(tmp_path / "out")) == ([1, 2], ["checkpoint-2"])


def test_push_and_pull_copy_what_is_missing(url, tmp_path):
    for step in (1, 2):
        Run(tmp_path / "a").save(step, at(step))
    assert Run(tmp_path / "a").remote is None and not Run(tmp_path / "a").latest().uploaded
    with Run(tmp_path / "a", remote=url) as run:
        assert (run.push(), run.push()) == (2, 0)
    with Run(tmp_path / "b", remote=url) as run:
        assert (run.pull(), run.pull()) == (2, 0)
    assert visible(tmp_path / "b") == ["checkpoint-1", "checkpoint-2"]


def test_an_evaluator_scores_and_pins_through_the_store(url, tmp_path):
    with Run(tmp_path / "out", remote=url, metric="loss", mode="min") as run:
        run.save(1, at(1))
        run.save(2, at(2))
        run.wait()
        scores = Run(url).evaluate(lambda each: each.load("optimizer")["step"] / 10)
        assert scores == {1: {"loss": 0.1}, 2: {"loss": 0.2}}
        Run(url).pin(2)
        run.save(3, at(3))  # The evaluator has not displaced this writer.
    assert (Run(url).best().step, Run(url).last(2)[1].pinned) == (1, True)


def test_a_store_without_conditions_needs_a_single_writer(tmp_path):
    url = f"local://{tmp_path}/store"
    with pytest.raises(ValueError, match="(?i)single.writer"):
        Run(url).save(1, at(1))
    Run(url, single_writer=True).save(1, at(1))
    assert uploaded(f"file://{tmp_path}/store") == [1]


def test_nothing_but_wait_and_close_waits_for_uploads(unreliable, tmp_path):
    Unreliable.hook = gate = Gate()
    with Run(tmp_path, remote=unreliable) as run:
        assert not run.save(1, at(1)).uploaded
        assert gate.reached.wait(PATIENCE)
        assert run.save(2, at(2), wait=False).result().step == 2
        run.save(3, at(3), wait=False)
        with run.stage(4, at(4)):
            pass
        assert steps(Run(tmp_path, remote=unreliable)) == [1, 2, 3, 4]
        assert Run(tmp_path, remote=unreliable).resume(at(0)).step == 4
        gc.collect()
        assert uploaded(unreliable) == []
        gate.opened.set()
    assert uploaded(unreliable) == [1, 2, 3, 4]


def test_a_wait_for_uploads_shows_progress(unreliable, tmp_path, monkeypatch):
    def open_bar(label, done, total):
        bars.append((label, done < total))
        gate.opened.set()

    bars, Unreliable.hook = [], (gate := Gate())
    with Run(tmp_path, remote=unreliable) as run:
        run.save(1, at(1), files={f"{index}.txt": b"text" for index in range(20)})
        monkeypatch.setattr(progress, "QUIET_SECONDS", 0)
        monkeypatch.setattr(progress, "_open_bar", open_bar)
    assert bars == [("uploading", True)]


def test_saves_go_on_while_the_store_is_away(unreliable, tmp_path):
    with Run(tmp_path, remote=unreliable) as run:
        run.save(1, at(1))
        run.wait()
        Unreliable.hook = refuse
        assert run.save(2, at(2)).step == 2
        assert run.save(3, at(3), wait=False).result().step == 3
        with pytest.raises(PermissionError, match="revoked"):
            run.wait()
        Unreliable.hook = None
    assert uploaded(unreliable) == [1, 2, 3]


def test_a_failed_background_save_is_raised_once_beside_uploads(url, tmp_path):
    with Run(tmp_path / "out", remote=url) as run:
        run.save(1, at(1))
        run.save(1, at(1), wait=False)
        with pytest.raises(FileExistsError):
            run.save(2, at(2))
        run.save(2, at(2))
    assert uploaded(url) == [1, 2]


def test_a_store_that_fails_is_not_an_empty_run(unreliable, tmp_path):
    Unreliable.hook = refuse
    for use in (Run.latest, Run.checkpoints, lambda run: run.resume(at(0))):
        with pytest.raises(PermissionError, match="revoked"):
            use(Run(tmp_path, remote=unreliable))


def test_leaving_the_block_raises_a_failed_upload_but_hides_nothing(unreliable, tmp_path, caplog):
    Unreliable.hook = refuse_tensors
    with pytest.raises(PermissionError, match="revoked"), Run(tmp_path, remote=unreliable) as run:
        run.save(1, at(1))
    with pytest.raises(ZeroDivisionError), Run(tmp_path, remote=unreliable) as run:
        run.save(2, at(2))
        raise ZeroDivisionError
    errors = [each.message for each in caplog.records if each.levelno == logging.ERROR]
    assert len(errors) == 1 and "revoked" in errors[0]


def test_a_run_that_is_collected_inside_its_own_upload_still_finishes(unreliable, tmp_path):
    holder, saved, threads = [Run(tmp_path, remote=unreliable)], threading.Event(), []

    def drop(verb, path):
        if verb == "put" and path.endswith(".safetensors") and saved.wait(PATIENCE) and holder:
            before = set(threading.enumerate())
            holder.clear()
            threads.extend(set(threading.enumerate()) - before)
            dropped.set()

    dropped, Unreliable.hook = threading.Event(), drop
    holder[0].save(1, at(1))
    saved.set()
    assert dropped.wait(PATIENCE)
    (finisher,) = [each for each in threads if not each.daemon]
    finisher.join(PATIENCE)
    assert uploaded(unreliable) == [1]


PROGRAM = """
import atexit, concurrent.futures, multiprocessing, os, signal, sys, threading, time
import fsspec, libckpt
from fsspec.implementations.local import LocalFileSystem
from run_support import at

ending = threading.Event()

class Slow(LocalFileSystem):
    protocol = "slow"

    @classmethod
    def _strip_protocol(cls, path):
        return super()._strip_protocol(path.removeprefix("slow://"))

    def _open(self, path, mode="rb", **keywords):
        if "w" in mode and "/checkpoint-" in path:
            ending.wait()
            before_a_put()
        return super()._open(path, mode, **keywords)

def before_a_put():
    time.sleep(0.1)

def open_run():
    return libckpt.Run("out", remote=f"slow://{os.getcwd()}/store", single_writer=True)

signal.signal(signal.SIGINT, signal.default_int_handler)
fsspec.register_implementation("slow", Slow)
"""

ENDINGS = {
    "without_close": """
run = open_run()
run.save(1, at(1), wait=False)
ending.set()
""",
    "with_a_backend_that_needs_a_thread_pool": """
def before_a_put():
    time.sleep(0.1)
    concurrent.futures.ThreadPoolExecutor().submit(int).result()
run = open_run()
run.save(1, at(1))
ending.set()
""",
    "with_a_save_in_an_exit_handler": """
atexit.register(lambda: run.save(1, at(1)))
run = open_run()
run.resume(at(0))
ending.set()
""",
    "as_a_child_process": """
def train():
    global run
    run = open_run()
    run.save(1, at(1))
    ending.set()
(child := multiprocessing.get_context("fork").Process(target=train)).start()
child.join()
""",
    "after_forked_workers": """
run = open_run()
run.save(1, at(1))
def work():
    global run
    assert run.latest().step == 1
    del run
(child := multiprocessing.get_context("fork").Process(target=work)).start()
child.join()
assert child.exitcode == 0
if (pid := os.fork()) == 0:
    run.close()
    sys.exit(0)
assert os.waitpid(pid, 0)[1] == 0
ending.set()
""",
}


def run_program(folder, ending):
    path = os.pathsep.join([str(Path(__file__).parent), *sys.path])
    return subprocess.run(
        [sys.executable, "-W", "ignore", "-c", PROGRAM + ending],
        cwd=folder,
        env=os.environ | {"PYTHONPATH": path},
        capture_output=True,
        text=True,
        timeout=PATIENCE,
    )


@pytest.mark.parametrize("ending", ENDINGS)
def test_uploads_are_drained_when_a_program_ends(tmp_path, ending):
    ended = run_program(tmp_path, ENDINGS[ending])
    assert (ended.returncode, ended.stderr) == (0, "")
    shutil.rmtree(tmp_path / "out")
    assert uploaded(f"file://{tmp_path}/store") == [1]


@pytest.mark.parametrize("last_line, code", [("run.close()", -signal.SIGINT), ("pass", 0)])
def test_ctrl_c_stops_the_draining(tmp_path, last_line, code):
    program = f"""
def before_a_put():
    ending.clear()
    time.sleep(0.3)
    os.kill(os.getpid(), signal.SIGINT)
    time.sleep(1)
    globals()["before_a_put"] = ending.set
    ending.set()
run = open_run()
run.save(1, at(1))
ending.set()
{last_line}
"""
    ended = run_program(tmp_path, program)
    assert ended.returncode == code and "nterrupt" in ended.stderr
    assert uploaded(f"file://{tmp_path}/store") == []
    assert libckpt.verify(tmp_path / "out/checkpoint-1")
