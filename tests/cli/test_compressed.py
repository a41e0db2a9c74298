"""Every command, on compressed files and runs."""

import libckpt
import numpy as np
import pytest
import safetensors.numpy
from libckpt.numpy import load_file, save_file
from support import (
    BY_LOSS,
    ckpt,
    flip_last_bit,
    floats,
    listing,
    make_run,
    report,
    steps,
    weights,
)


@pytest.fixture
def packed(file):
    """A compressed copy of `file`."""
    values = np.random.default_rng(1).normal(size=(300, 400)).astype(np.float32)
    save_file({"w": values, "b": floats(1, 400), "n": np.arange(5)}, file, {"a": "b"})
    path = file.with_name("packed.ckptz")
    ckpt("convert", file, path)
    return path


@pytest.fixture
def mixed_run(tmp_path):
    """Steps 200 and 300 are compressed, and 200 is the best."""
    make_run(tmp_path / "run", {100: 0.9}, **BY_LOSS)
    make_run(tmp_path / "run", {200: 0.3, 300: 0.5}, compress=True, **BY_LOSS)
    return make_run(tmp_path / "run", {400: 0.4}, **BY_LOSS)


def names(folder):
    return sorted(path.name for path in folder.iterdir())


def test_convert_gives_back_the_identical_file(file, packed, tmp_path):
    assert packed.stat().st_size < 0.9 * file.stat().st_size
    ckpt("convert", packed, tmp_path / "back.safetensors")
    assert (tmp_path / "back.safetensors").read_bytes() == file.read_bytes()
    ckpt("convert", packed, tmp_path / "folder")
    assert (tmp_path / "folder/model.safetensors").read_bytes() == file.read_bytes()


def test_convert_reshards_in_place(file, packed):
    ckpt("convert", packed, packed, "--max-shard-size", "100KB")
    assert not packed.exists() and packed.with_name("packed.ckptz.index.json").exists()
    assert report("diff", file, packed)["identical"]


@pytest.mark.parametrize("suffix", [".pt", ".pth", ".bin", ".ckpt", ".npz", ".gguf"])
def test_a_destination_named_for_another_framework_is_refused(file, packed, suffix):
    destination = file.with_suffix(suffix)
    assert suffix in report("convert", file, destination, status=2)["error"]["message"]
    ckpt("average", file, packed, "-o", destination, status=2)
    assert not destination.exists()
    ckpt("convert", file, f"{destination}/")
    assert (destination / "model.safetensors").exists()


def test_inspect_shows_the_size_on_disk(file, packed):
    plain, compressed = report("inspect", file), report("inspect", packed)
    assert compressed.pop("compressed_bytes") == packed.stat().st_size
    assert compressed == plain | {"path": str(packed)}
    assert "on disk" in ckpt("inspect", packed).stdout


def test_damage_is_found_and_not_converted(packed, tmp_path):
    ckpt("verify", packed)
    flip_last_bit(packed)
    ckpt("verify", packed, status=1)
    assert report("convert", packed, tmp_path / "out", status=1)["error"]["status"] == "damaged"
    assert not (tmp_path / "out").exists()


def test_a_folder_with_a_compressed_model_is_a_model(file, packed, tmp_path):
    folder = tmp_path / "folder"
    folder.mkdir()
    packed.rename(folder / "model.ckptz")
    assert report("inspect", folder)["tensor_count"] == 3
    ckpt("verify", folder)
    ckpt("convert", folder, tmp_path / "out")
    assert (tmp_path / "out/model.safetensors").read_bytes() == file.read_bytes()
    assert "model" in ckpt("ls", folder, status=2).stderr


def test_a_mixed_run_is_listed_verified_and_pruned(mixed_run):
    checkpoint = mixed_run / "checkpoint-200"
    assert names(checkpoint) == ["ckpt.json", "config.json", "model.ckptz", "optimizer.ckptz"]
    assert sorted(listing(mixed_run)) == [100, 200, 300, 400]
    assert len(report("inspect", checkpoint)["items"]) == 2
    ckpt("diff", mixed_run / "checkpoint-100", checkpoint, status=1)
    ckpt("score", mixed_run, 300, "accuracy=0.5")
    ckpt("pin", mixed_run, 300)
    ckpt("unpin", mixed_run, 300)
    ckpt("verify", mixed_run)
    ckpt("prune", mixed_run, "--keep-last", 1, "--keep-best", 1)
    assert steps(mixed_run) == [200, 400]
    flip_last_bit(checkpoint / "optimizer.ckptz")
    ckpt("verify", mixed_run, status=1)


def test_a_sweep_ranks_compressed_checkpoints(mixed_run):
    ckpt("sweep", mixed_run.parent, "--metric=loss", "--mode=min", "--keep-best=1", "--final")
    assert steps(mixed_run) == [200]


def test_an_export_is_decompressed(mixed_run, tmp_path):
    ckpt("export", mixed_run, tmp_path / "release")
    assert not list((tmp_path / "release").glob("*.ckptz"))
    exported = safetensors.numpy.load_file(tmp_path / "release/model.safetensors")
    np.testing.assert_equal(exported, weights(200))


def test_an_average_reads_and_writes_compressed_files(mixed_run, tmp_path):
    ckpt("average", mixed_run, "--last", 2, "-o", tmp_path / "soup.ckptz")
    np.testing.assert_equal(dict(load_file(tmp_path / "soup.ckptz")), weights(350))


def test_staged_files_become_items_in_either_form(tmp_path):
    with libckpt.Run(tmp_path, compress=True) as run, run.stage(1) as folder:
        save_file(weights(1), folder / "ema.ckptz")
        save_file(weights(2), folder / "big.ckptz", max_shard_size=1024)
        safetensors.numpy.save_file(weights(3), folder / "model.safetensors")
    checkpoint = tmp_path / "checkpoint-1"
    items = report("inspect", checkpoint)["items"]
    assert sorted(item["name"] for item in items) == ["big", "ema", "model"]
    assert "model.ckptz" in names(checkpoint) and "model.safetensors" not in names(checkpoint)
    ckpt("verify", tmp_path)
