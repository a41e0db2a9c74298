"""Opening a run, saving into it, and the cadence of saves."""

import errno
import logging
import os
import resource
import signal
import subprocess
import sys
import threading
from pathlib import Path

import libckpt
import numpy as np
import pytest
from libckpt import Checkpoint, Run
from libckpt.numpy import load_file, save_file
from run_support import at, flip_last_byte, steps


class Tokenizer:
    def save_pretrained(self, folder):
        self.folder = Path(folder)
        (self.folder / "vocab.txt").write_text("a b")


def test_opening_and_asking_write_nothing(tmp_path):
    with Run(tmp_path / "out", keep_best=1, metric="loss", mode="min") as run:
        assert (run.checkpoints(), run.history()) == ([], [])
        assert (run.latest(), run.best(), run.resume(at(0))) == (None, None, None)
    assert not list(tmp_path.iterdir())


def test_a_checkpoint_describes_itself(tmp_path):
    run = Run(tmp_path)
    saved = run.save(7, at(7), metrics={"loss": 0.5}, files={"notes": b"x"})
    assert saved == run.latest() == Checkpoint(tmp_path / "checkpoint-7")
    run.close()
    assert (saved.step, saved.path, saved.metrics) == (7, tmp_path / "checkpoint-7", {"loss": 0.5})
    assert (saved.items, saved.files) == (("model", "optimizer"), ("notes",))
    assert not saved.pinned and not saved.resumed
    assert abs(saved.time - saved.path.stat().st_mtime) < 60
    assert saved.load("model")["w"].tolist() == [7] * 4
    assert repr(saved) == f"<Checkpoint step=7 loss=0.5 path={str(saved.path)!r}>"


def test_a_listed_checkpoint_outlives_its_run(tmp_path):
    with Run(tmp_path) as run:
        run.save(1, at(1))
        (listed,) = run.checkpoints()
    del run
    assert listed.load("optimizer")["step"] == 1


def test_a_run_shows_its_rules_and_refuses_use_once_closed(tmp_path):
    with Run(tmp_path, keep_last=2, metric="loss", mode="min") as run:
        assert repr(run) == f"Run({str(tmp_path)!r}, keep_last=2, metric='loss', mode='min')"
    run.close()
    run.request_save()  # a signal may come late
    assert str(tmp_path) in repr(run)
    with pytest.raises(libckpt.Error, match="closed"):
        run.save(1, at(1))


@pytest.mark.parametrize("step", [np.int8(3), np.uint64(3), np.array(3)])
def test_a_step_is_any_integer(tmp_path, step):
    assert Run(tmp_path).save(step, at(3)).step == 3


@pytest.mark.parametrize("step", [-1, -2, 2**63, 2**64 + 1, 1.0, "1", "latest", None, True])
def test_anything_else_is_no_step(tmp_path, step):
    with pytest.raises(libckpt.Error, match="step"):
        Run(tmp_path).save(step, at(1))
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "value", [2, 2.0, np.float16(2), np.int64(2), np.array(2), np.array([[2]])]
)
def test_a_metric_is_any_single_number(tmp_path, value):
    assert Run(tmp_path).save(1, at(1), metrics={"loss": value}).metrics == {"loss": 2.0}


@pytest.mark.parametrize("value", ["2", np.str_("2"), None, [2], 2j, np.complex64(2), np.ones(2)])
def test_any_other_metric_fails_before_anything_is_written(tmp_path, value):
    with pytest.raises(TypeError, match='"loss"'):
        Run(tmp_path).save(1, at(1), metrics={"loss": value}, files=[Tokenizer()])
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    ("state", "advice"),
    [
        ([1], "dict of items"),
        ({"step": object()}, '"step".*register'),
        ({1: {}}, "name"),
        ({"stats": {"deep": [1, print]}}, "stats.*deep"),
        ({"stats": {"z": np.ones(2, np.complex128)}}, "stats.*z"),
    ],
)
def test_a_wrong_state_says_what_to_do(tmp_path, state, advice):
    with pytest.raises(libckpt.Error, match=advice):
        Run(tmp_path).save(1, state)
    assert not list(tmp_path.iterdir())


def test_an_existing_step_fails_unless_skipped_or_overwritten(tmp_path):
    run = Run(tmp_path)
    run.save(1, at(1))
    with pytest.raises(FileExistsError):
        run.save(1, at(2))
    assert run.save(1, at(3), if_exists="skip").load("optimizer")["step"] == 1
    assert run.save(1, at(4), if_exists="overwrite").load("optimizer")["step"] == 4
    with pytest.raises(ValueError, match="overwrite"):
        run.save(1, at(5), if_exists="replace")


def test_saving_below_the_newest_needs_rewind(tmp_path):
    run = Run(tmp_path, keep_last=3)
    for step in (500, 600, 700):
        run.save(step, at(step))
    with pytest.raises(FileExistsError, match="rewind"):
        run.save(100, at(100))
    run.save(100, at(100), rewind=True)
    assert steps(run) == [100]


def test_a_failed_write_keeps_the_last_checkpoint_and_leaves_no_debris(tmp_path):
    run = Run(tmp_path, keep_last=1)
    run.save(100, at(100))
    before = sorted(tmp_path.rglob("*"))
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    resource.setrlimit(resource.RLIMIT_FSIZE, (1 << 24, limits[1]))
    try:
        with pytest.raises(OSError) as caught:
            run.save(200, {"model": {"w": np.zeros(1 << 25, np.uint8)}})
    finally:
        resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert caught.value.errno == errno.EFBIG
    assert sorted(tmp_path.rglob("*")) == before
    assert run.resume(at(0)).step == 100


def test_of_several_savers_of_one_step_one_wins(tmp_path):
    script = (
        "import sys, libckpt\n"
        "try: libckpt.Run(sys.argv[1]).save(50, {'stats': {'x': 1}})\n"
        "except FileExistsError: sys.exit(17)"
    )
    savers = [subprocess.Popen([sys.executable, "-c", script, tmp_path]) for _ in range(8)]
    assert sorted(saver.wait() for saver in savers) == [0] + [17] * 7
    assert Run(tmp_path).latest().load("stats") == {"x": 1}


def test_a_half_written_checkpoint_is_logged_and_not_listed(tmp_path, caplog):
    run = Run(tmp_path)
    run.save(100, at(100))
    os.truncate(run.save(200, at(200)).path / "model.safetensors", 10)
    with caplog.at_level(logging.WARNING, "libckpt"):
        assert steps(run) == [100]
    assert "checkpoint-200" in caplog.text
    assert run.latest().step == 100
    with pytest.raises(libckpt.Error, match="checkpoint-200"):
        Checkpoint(tmp_path / "checkpoint-200")


def test_files_are_paths_folders_bytes_and_savers(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("TMPDIR", str(tmp_path / "absent"))
    Path("code").mkdir()
    Path("code/train.py").write_text("pass")
    Path("notes.txt").write_text("hello")
    tokenizer = Tokenizer()
    named = {"a/b.bin": b"\0\1", "empty": b"", "renamed": Path("notes.txt"), "sub": Tokenizer()}
    saved = Run("out").save(1, at(1), files=["notes.txt", Path("code"), named, tokenizer])
    assert {name: saved.file(name).read_bytes() for name in saved.files} == {
        "a/b.bin": b"\0\1",
        "code/train.py": b"pass",
        "empty": b"",
        "notes.txt": b"hello",
        "renamed": b"hello",
        "sub/vocab.txt": b"a b",
        "vocab.txt": b"a b",
    }
    assert tokenizer.folder.is_relative_to(tmp_path / "out" / ".ckpt")


def test_one_attachment_needs_no_list(tmp_path):
    (tmp_path / "notes").write_text("hello")
    run = Run(tmp_path / "out")
    assert run.save(1, at(1), files=str(tmp_path / "notes")).files == ("notes",)
    assert run.save(2, at(2), files=Tokenizer()).files == ("vocab.txt",)


@pytest.mark.parametrize(
    "files",
    [[3], [b"bytes"], {"a": 3}, {"../a": Tokenizer()}, [{"a": b"1"}, {"a": b"2"}], ["absent"]],
)
def test_a_bad_attachment_saves_nothing(tmp_path, files):
    run = Run(tmp_path)
    with pytest.raises(libckpt.Error):
        run.save(1, at(1), files=files)
    assert not list(tmp_path.iterdir())


def test_an_attached_file_is_verified(tmp_path):
    saved = Run(tmp_path).save(1, at(1), files={"notes": b"hello"})
    with pytest.raises(FileNotFoundError):
        saved.file("other")
    flip_last_byte(saved.path / "notes")
    with pytest.raises(libckpt.Error, match="notes"):
        saved.file("notes")


def test_staged_files_are_committed_with_the_state(tmp_path):
    run = Run(tmp_path, weights="ema")
    with run.stage(1, at(1), metrics={"loss": 1}) as folder:
        (folder / "log.txt").write_text("hello")
        save_file({"w": np.ones(2)}, folder / "ema.safetensors")
        assert run.latest() is None
    saved = run.latest()
    assert (set(saved.items), saved.files) == ({"ema", "model", "optimizer"}, ("log.txt",))
    assert saved.metrics == {"loss": 1}
    run.save(2, at(2))
    run.prune(keep_training=1)
    assert run.checkpoints()[0].items == ("ema",)


def test_an_exception_abandons_the_staging(tmp_path):
    run = Run(tmp_path)
    with pytest.raises(ZeroDivisionError), run.stage(1) as folder:
        (folder / "log.txt").write_text(str(1 / 0))
    assert run.latest() is None and not folder.exists()


def test_a_run_that_is_closed_while_staging_does_not_crash(tmp_path):
    run = Run(tmp_path)
    with run.stage(1, at(1)):
        run.close()
    assert steps(Run(tmp_path)) == [1]


def test_saves_are_due_by_steps_and_on_request(tmp_path):
    run = Run(tmp_path, save_every_steps=10)
    assert [step for step in range(1, 25) if run.should_save(step)] == [10, 20]
    run.request_save()
    assert run.should_save(3) is True
    run.save(3, at(3))
    assert run.should_save(4) is False
    assert Run(tmp_path, save_every_seconds=1e-9).should_save(5)


def test_a_signal_handler_may_request_a_save_at_any_moment(tmp_path):
    run = Run(tmp_path, durable=False)
    heard, stop = [], threading.Event()

    def pester():
        while not stop.wait(0.0002):
            signal.pthread_kill(threading.main_thread().ident, signal.SIGUSR1)

    previous = signal.signal(signal.SIGUSR1, lambda *_: heard.append(run.request_save()))
    sender = threading.Thread(target=pester)
    sender.start()
    try:
        step = 0
        while len(heard) < 200:
            step += 1
            run.save(step, at(step))
            assert run.resume(at(0)).step == step
    finally:
        stop.set()
        sender.join()
    signal.raise_signal(signal.SIGUSR1)
    signal.signal(signal.SIGUSR1, previous)
    assert run.should_save(step + 1)


def test_the_environment_overrides_the_defaults(tmp_path, monkeypatch):
    monkeypatch.delenv("CKPT_DIR", raising=False)
    with pytest.raises(ValueError, match="CKPT_DIR"):
        Run.from_env()
    assert Run.from_env(path=tmp_path / "default").path == tmp_path / "default"
    monkeypatch.setenv("CKPT_DIR", str(tmp_path))
    monkeypatch.setenv("CKPT_KEEP_LAST", "1")
    run = Run.from_env(path=tmp_path / "default", keep_last=5, save_every_steps=2)
    for step in filter(run.should_save, range(1, 6)):
        run.save(step, at(step))
    assert steps(Run(tmp_path)) == [4]
    assert repr(run) == f"Run({str(tmp_path)!r}, keep_last=1, save_every_steps=2)"
    assert "keep_last=5" in repr(Run(tmp_path, keep_last=5))


def test_an_export_is_the_best_models_weights_and_files(tmp_path):
    run = Run(tmp_path / "out", metric="loss", mode="min")
    for step, loss in ((1, 0.1), (2, 0.2)):
        run.save(step, at(step), metrics={"loss": loss}, files={"config.json": b"{}"})
    release = run.export(tmp_path / "release")
    assert {file.name for file in release.glob("[!.]*")} == {"config.json", "model.safetensors"}
    assert load_file(release / "model.safetensors")["w"][0] == 1
    for dtype in ("fp16", np.float16, np.dtype("float16")):
        run.export(release, step="latest", dtype=dtype)
        weight = load_file(release / "model.safetensors")["w"]
        assert (weight.dtype, weight[0]) == (np.float16, 2)
    with pytest.raises(ValueError, match="step"):
        run.export(release, step=-1)


def test_weights_names_the_items_that_survive_stripping(tmp_path):
    run = Run(tmp_path, weights=["optimizer"], keep_training=1)
    run.save(1, at(1))
    run.save(2, at(2))
    assert run.checkpoints()[0].items == ("optimizer",)


def test_shards_and_dedupe_reach_the_files(tmp_path):
    tied = np.arange(1000.0)
    run = Run(tmp_path, max_shard_size="10KB", dedupe=True)
    saved = run.save(1, {"model": {"a": tied, "b": tied, "c": -tied}})
    assert len(list(saved.path.glob("model-*-of-00002.safetensors"))) == 2
    assert saved.load("model")["b"][999] == 999


def test_a_cast_spares_the_lists_and_scalars_of_a_nested_state(tmp_path):
    model = {"w": np.ones(2), "history": [0.1] * 100, "scale": np.float32(0.1)}
    saved = Run(tmp_path / "run").save(1, {"model": model})
    exported = load_file(saved.export(tmp_path / "out", dtype="float16"))
    assert exported["w"].dtype == np.float16
    assert exported["history"] == model["history"]
    assert type(exported["scale"]) is np.float32
