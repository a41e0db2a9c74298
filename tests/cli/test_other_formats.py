"""The commands on other frameworks' files: what they choose, what they say, and what they keep."""

import json
import pickle
import shutil
from pathlib import Path

import numpy as np
import pytest
import safetensors.numpy
from libckpt.numpy import load_file
from support import ckpt, report

SAMPLE = Path(__file__).parents[1] / "samples/files/zip.pt"


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def dump(path, value):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Path(path).write_bytes(pickle.dumps(value))


def weights(value):
    return {"w": np.full(2, value, "f4")}


def names(path):
    return sorted(tensor["name"] for tensor in report("inspect", path)["tensors"])


def test_inspect_shows_every_entry_or_says_why_not():
    dump("a.pt", {"model": weights(1), "head": weights(2)})
    assert names("a.pt") == ["head.w", "model.w"]
    dump("a.pt", {"model": weights(1), "z": np.ones(1, complex)})
    assert names("a.pt") == ["w"]
    assert "only its weights are shown" in ckpt("inspect", "a.pt").stderr


def test_diff_and_convert_name_the_entries_that_they_pass_over():
    dump("a.pt", {"model": weights(1), "head": weights(2), "epoch": 1})
    dump("b.pt", {"model": weights(1), "head": weights(3)})
    assert (
        "a.pt: only its weights are compared (left out: head)"
        in ckpt("diff", "a.pt", "b.pt").stderr
    )
    ckpt("diff", "a.pt", "b.pt", "--item", ".", status=1)
    assert "(left out: head)" in ckpt("average", "a.pt", "b.pt", "-o", "mean").stderr
    assert "(left out: head)" in ckpt("convert", "a.pt", "a.safetensors").stderr
    assert ckpt("convert", "a.pt", "a.safetensors", "--item", "model").stderr == ""


def test_a_file_is_converted_onto_itself_only_if_nothing_is_lost():
    dump("a.safetensors", {"model": weights(1), "head": weights(2)})
    assert "would be lost" in ckpt("convert", "a.safetensors", "a.safetensors", status=2).stderr
    ckpt("convert", "a.safetensors", "a.safetensors", "--item", ".")
    assert sorted(safetensors.numpy.load_file("a.safetensors")) == ["head.w", "model.w"]


def test_verify_does_not_need_to_know_which_entry_is_the_model():
    dump("a.pt", {"model": {"depth": 2}, "net": weights(1)})
    assert report("verify", "a.pt")["result"] == "unverified"


@pytest.mark.parametrize("model", ["pytorch_model.bin", "model.pt"])
def test_a_converted_folder_names_the_weights_that_stay_behind(model):
    for name in (model, "pytorch_model_1.bin", "head.pt"):
        dump(f"old/{name}", weights(1))
    assert "left out of new: head.pt, pytorch_model_1.bin\n" in ckpt("convert", "old", "new").stderr


@pytest.mark.parametrize(
    ("files", "words"),
    [
        (["pytorch_model-00001-of-00002.bin"], "name its index"),
        (["tf_model.h5", "speaker.pt"], "holds only speaker.pt"),
    ],
)
def test_a_part_of_a_model_is_not_taken_for_it(files, words):
    for name in files:
        dump(f"old/{name}", weights(1))
    assert words in ckpt("convert", "old", "new", status=1).stderr


def test_a_folders_failed_download_is_named():
    Path("model.pt").write_text("version https://git-lfs.github.com/spec/v1\n")
    assert "Git LFS" in ckpt("inspect", ".", status=1).stderr


def trainer_checkpoint(step):
    folder = Path(f"run/checkpoint-{step}")
    folder.mkdir(parents=True)
    (folder / "trainer_state.json").write_text(json.dumps({"global_step": step}))
    shutil.copy(SAMPLE, folder / "pytorch_model.bin")
    return folder


def test_a_damaged_pickle_does_not_replace_an_export():
    trainer_checkpoint(1)
    ckpt("export", "run", "release", "--step", "1")
    values = load_file(SAMPLE.with_name("torch_ema.safetensors"))["w"].tobytes()
    damaged = SAMPLE.read_bytes().replace(values, values[::-1])
    (trainer_checkpoint(2) / "pytorch_model.bin").write_bytes(damaged)
    refusal = ckpt("export", "run", "release", "--step", "2", status=1).stderr
    assert "checkpoint-2/pytorch_model.bin is damaged" in refusal
    assert Path("release/pytorch_model.bin").read_bytes() == SAMPLE.read_bytes()


def test_trainers_pickle_is_its_model_whatever_lies_beside_it():
    folder = trainer_checkpoint(1)
    dump(folder / "pytorch_model.bin", weights(1))
    safetensors.numpy.save_file({"v": np.ones(1)}, folder / "value_head.safetensors")
    for item in [(), ("--item", "model")]:
        ckpt("convert", folder, "m.safetensors", *item)
        assert names("m.safetensors") == ["w"]
