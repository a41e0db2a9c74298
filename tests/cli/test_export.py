"""ckpt export."""

import json

import ml_dtypes
import numpy as np
import pytest
from libckpt.numpy import load_file
from safetensors import deserialize
from support import ckpt, flip_last_bit, report, snapshot, weights


@pytest.fixture
def release(tmp_path):
    return tmp_path / "release"


def assert_holds_weights(folder, step):
    found = load_file(folder)
    assert found.keys() == weights(step).keys()
    for name, expected in weights(step).items():
        np.testing.assert_array_equal(found[name], expected, strict=True)


def test_default_is_the_best_with_its_files_and_without_training_state(run, release):
    assert "step 200" in ckpt("export", run, release).stdout
    assert_holds_weights(release, 200)
    visible = sorted(path.name for path in release.glob("[!.]*"))
    assert visible == ["config.json", "model.safetensors"]


@pytest.mark.parametrize(
    ("flags", "step"),
    [("--step latest", 500), ("--step 300", 300), ("--metric loss --mode max", 100)],
)
def test_flags_choose_the_checkpoint(flags, step, bare_run, release):
    done = report("export", bare_run, release, *flags.split())
    assert (done["step"], done["destination"]) == (step, str(release))
    assert_holds_weights(release, step)


def test_best_is_not_guessed_without_a_metric(bare_run, release):
    message = ckpt("export", bare_run, release, status=2).stderr
    assert all(flag in message for flag in ("--step latest", "--metric", "--mode"))
    assert not release.exists()


def test_item_is_chosen_by_name(run, release):
    assert report("export", run, release, "--item=ema", status=1)["error"]["status"] == "not_found"
    ckpt("export", run, release, "--item", "optimizer")
    assert list(load_file(release)) == ["moment"]


def test_dtype_casts_as_ml_dtypes_does(run, release):
    ckpt("export", run, release, "--step", 300, "--dtype", "bf16")
    tensor = dict(deserialize((release / "model.safetensors").read_bytes()))["h.1.weight"]
    assert tensor["dtype"] == "BF16"
    assert tensor["data"] == np.full(256, -300, ml_dtypes.bfloat16).tobytes()


def test_sharded_export_replaces_an_earlier_single_one(run, release):
    ckpt("export", run, release)
    ckpt("export", run, release, "--step", "latest", "--max-shard-size", "1KiB")
    index = json.loads((release / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) == 2
    assert_holds_weights(release, 500)


def test_folder_that_holds_something_else_is_refused(run, release):
    release.mkdir()
    (release / "notes.txt").write_text("mine")
    assert report("export", run, release, status=1)["error"]["status"] == "exists"
    assert snapshot(release) == {release / "notes.txt": b"mine"}


def test_damaged_weights_are_not_exported(run, release):
    flip_last_bit(run / "checkpoint-200/model.safetensors")
    assert report("export", run, release, status=1)["error"]["status"] == "damaged"
    assert not release.exists()


@pytest.mark.parametrize("name", ["best.safetensors", "best.pt"])
def test_a_folder_is_not_made_under_the_name_of_a_file(run, tmp_path, name):
    path = tmp_path / name
    assert "use convert" in ckpt("export", run, path, "--step", "latest", status=2).stderr
    assert not path.exists()
    ckpt("export", run, f"{path}/", "--step", "latest")
    assert (path / "model.safetensors").is_file()
