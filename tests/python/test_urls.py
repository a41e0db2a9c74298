"""What reads or writes a file, a model folder or a checkpoint does the same with a URL."""

import json
import os
from pathlib import Path

import libckpt
import numpy as np
import pytest
from libckpt.numpy import load_file, save_file
from run_support import at
from store_support import Unreliable, flip_in_store, read, refuse, upload


def values(source, **keywords):
    target = at(0)["model"]
    libckpt.restore(target, source, **keywords)
    return target["w"].tolist()


@pytest.fixture
def stored(url, tmp_path):
    """A run of which this machine has nothing."""
    with libckpt.Run(tmp_path / "gone", remote=url, metric="loss", mode="min") as run:
        for step, loss in {1: 0.5, 2: 0.1, 3: 0.9}.items():
            files = {"config.json": b'{"step": %d}' % step, "vocab/a.txt": b"words"}
            run.save(step, at(step), {"loss": loss}, files)
    return url


@pytest.mark.parametrize("name", ["a.safetensors", "a.ckptz"])
def test_a_file_is_saved_and_read(url, name):
    tensors = {"w": np.arange(12.0).reshape(3, 4), "b": np.ones(2, np.int8)}
    save_file(tensors, f"{url}/{name}", {"note": "hello"})
    np.testing.assert_equal(load_file(f"{url}/{name}"), tensors)
    with libckpt.safe_open(f"{url}/{name}", "np") as file:
        assert file.metadata() == {"note": "hello"}
        np.testing.assert_equal(file.get_slice("w")[1:, ::2], tensors["w"][1:, ::2])
    assert libckpt.verify(f"{url}/{name}")
    with pytest.raises(FileNotFoundError, match="absent.safetensors"):
        load_file(f"{url}/absent.safetensors")


def test_damage_in_a_store_is_found(url):
    save_file(at(1)["model"], f"{url}/a.safetensors")
    flip_in_store(f"{url}/a.safetensors")
    for reader in (load_file, libckpt.verify, values):
        with pytest.raises(ValueError, match="checksum"):
            reader(f"{url}/a.safetensors")


def test_a_checkpoint_is_read_by_its_url(stored):
    checkpoint = libckpt.Checkpoint(f"{stored}/checkpoint-2")
    assert (checkpoint.step, checkpoint.uploaded, checkpoint.local) == (2, True, False)
    assert isinstance(checkpoint.path, str) and checkpoint.path.startswith(stored)
    assert checkpoint.load("optimizer") == {"step": 2}
    sources = [checkpoint, checkpoint.path, f"{stored}/checkpoint-2/"]
    for source in [*sources, f"{stored}/checkpoint-2/model.safetensors"]:
        assert values(source) == [2] * 4
    assert libckpt.verify(stored) and libckpt.verify(checkpoint)


def test_a_file_of_a_stored_checkpoint_is_a_verified_local_copy(stored):
    checkpoint = libckpt.Run(stored).best()
    config = libckpt.Run(stored).best().file("config.json")
    assert config.name == "config.json" and json.loads(config.read_text()) == {"step": 2}
    assert load_file(checkpoint.file("model.safetensors"))["w"][0] == 2
    flip_in_store(f"{checkpoint.path}/vocab/a.txt")
    with pytest.raises(ValueError, match="a.txt.*checksum"):
        checkpoint.file("vocab/a.txt")
    with pytest.raises(FileNotFoundError):
        checkpoint.file("absent.txt")


def test_exports_conversions_and_averages_go_from_url_to_url(stored):
    run, out = libckpt.Run(stored), f"{stored}-out"
    assert run.export(f"{out}/best") == f"{out}/best"
    assert run.latest().export(f"{out}/latest") == f"{out}/latest"
    assert read(f"{out}/best/config.json") == b'{"step": 2}'
    assert libckpt.average(run.last(3), f"{out}/mean") == f"{out}/mean"
    assert libckpt.diff(f"{out}/mean", f"{out}/best") == []
    assert [each.largest for each in libckpt.diff(f"{out}/best", f"{out}/latest")] == [1]
    libckpt.convert(f"{out}/latest", f"{out}/half.safetensors", dtype="f16")
    assert load_file(f"{out}/half.safetensors")["w"].dtype == np.float16


def test_another_frameworks_file_is_read_without_a_copy(url, tmp_path, monkeypatch):
    (tmp_path / "model").mkdir()
    (scratch := tmp_path / "scratch").mkdir()
    monkeypatch.setattr("tempfile.tempdir", str(scratch))
    np.savez(tmp_path / "model/model.npz", **at(7)["model"])
    upload(tmp_path / "model", url)
    assert values(f"{url}/model.npz") == values(url) == [7] * 4
    np.savez(tmp_path / "model/model.npz", w=np.array([print]))
    upload(tmp_path / "model", url)
    with pytest.raises(ValueError, match="holds no tensors") as caught:
        values(f"{url}/model.npz")
    assert str(caught.value).startswith(f"{url}/model.npz: ") and not os.listdir(scratch)


def test_a_fallback_is_the_first_url_that_exists(stored, tmp_path):
    state, sources = at(0), [f"{stored}/absent.safetensors", f"{stored}/checkpoint-3"]
    found = libckpt.Run(tmp_path / "new").resume(state, fallback=sources)
    assert (found.path, state["model"]["w"][0]) == (sources[1], 3)


def test_a_store_that_fails_is_not_a_fallback_that_is_absent(unreliable, tmp_path):
    Unreliable.hook = refuse
    with pytest.raises(PermissionError, match="revoked"):
        libckpt.Run(tmp_path).resume(at(0), fallback=f"{unreliable}/a.safetensors")
    with pytest.raises(PermissionError, match="revoked"):
        values(f"{unreliable}/a.npz")


@pytest.mark.parametrize(
    "use",
    [
        load_file,
        values,
        libckpt.Run,
        libckpt.Checkpoint,
        lambda path: save_file({}, path),
        lambda path: libckpt.Run("out", remote=path),
        lambda path: libckpt.Run("out").resume(at(0), fallback=path),
    ],
)
def test_a_url_that_pathlib_has_mangled_is_refused(use, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="s3:/bucket/x.*pathlib"):
        use(Path("s3://bucket/x"))
    assert not os.listdir()


def test_the_hub_is_not_read_through_fsspec():
    with pytest.raises(ValueError, match=r"only a source for restore\(\)"):
        load_file("hf://org/name/model.safetensors")
