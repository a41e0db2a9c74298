"""Other frameworks' files that NumPy alone can write, and telling them from safetensors."""

import json
import pickle
import sys

import libckpt
import numpy as np
import pytest
import safetensors.numpy
from foreign_support import Touch, converted, refused

ARRAYS = {
    "layer/w": np.asfortranarray(np.arange(6.0).reshape(2, 3)),
    "swapped": np.arange(3, dtype=">i4"),
    "ids": np.array([1, 65535], np.uint16),
    "step": np.array(7),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_an_npz_is_read_without_its_text(tmp_path, caplog, save):
    save(tmp_path / "m.npz", note="text", **ARRAYS)
    np.testing.assert_equal(converted(tmp_path / "m.npz"), ARRAYS)
    assert "not a tensor of numbers: note" in caplog.text


def test_a_mismatch_names_the_foreign_file(tmp_path):
    np.savez(tmp_path / "m.npz", w=np.ones(2))
    with pytest.raises(ValueError, match="m.npz"):
        libckpt.restore({"other": np.ones(2)}, tmp_path / "m.npz")


def test_the_objects_of_an_npz_are_left_out_unrun(tmp_path, caplog):
    np.savez(tmp_path / "m.npz", args=np.array([Touch(tmp_path / "marker")]), **ARRAYS)
    np.testing.assert_equal(converted(tmp_path / "m.npz"), ARRAYS)
    assert "not a tensor of numbers: args" in caplog.text
    assert not (tmp_path / "marker").exists()


def test_a_changed_byte_of_an_npz_is_damage(tmp_path):
    path = tmp_path / "m.npz"
    np.savez(path, w=np.frombuffer(b"abcdefgh", np.uint8))
    path.write_bytes(path.read_bytes().replace(b"abcdefgh", b"abcdEfgh"))
    refused(path, "damaged", '"w" fails its checksum')


@pytest.mark.parametrize("protocol", [2, 4])
def test_uint16_is_not_bf16_in_a_pickle_that_paddle_did_not_write(tmp_path, protocol):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(ARRAYS, protocol))
    np.testing.assert_equal(converted(tmp_path / "m.pkl"), ARRAYS)


def test_a_pickled_array_of_objects_is_refused(tmp_path):
    (tmp_path / "m.pdparams").write_bytes(pickle.dumps({"w": np.array([None])}, 4))
    refused(tmp_path / "m.pdparams", "wrong_format", "holds no tensors, but only w")


def test_safetensors_whose_header_length_starts_like_a_pickle_is_not_one(tmp_path):
    files = (safetensors.numpy.save({"w" * n: np.ones(1)}) for n in range(500, 640))
    (tmp_path / "m").write_bytes(next(file for file in files if file.startswith(b"\x80\x02")))
    assert len(converted(tmp_path / "m")) == 1


def test_a_missing_framework_is_named(tmp_path, monkeypatch):
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-1"\n')
    monkeypatch.setitem(sys.modules, "tensorflow", None)
    assert isinstance(refused(tmp_path, "wrong_format", "pip install -U tensorflow"), ImportError)


def test_a_fallback_gives_a_copy_of_the_model_the_entry_of_its_name(tmp_path, caplog):
    one, two = ({"w": np.full(2, value, "f4")} for value in (1, 2))
    for number, (entry, expected) in enumerate([(two, 2), ({"module": two}, 1), ({}, 1), (3, 1)]):
        (tmp_path / "m.pkl").write_bytes(pickle.dumps({"model": one, "ema": entry}))
        state = {name: {"w": np.zeros(2, "f4")} for name in ("model", "ema")}
        caplog.clear()
        libckpt.Run(tmp_path / f"run{number}").resume(state, fallback=tmp_path / "m.pkl")
        assert (state["model"]["w"][0], state["ema"]["w"][0]) == (1, expected)
        assert ("takes the model's weights" in caplog.text) == (expected == 1)


def plain_run(folder, *names):
    """Each file holds its position in `names`."""
    (folder / "epoch_3").mkdir()
    for position, name in enumerate(names):
        (folder / "epoch_3" / name).write_bytes(pickle.dumps({"w": np.full(2, position, "f4")}))
    return libckpt.Run(folder, prefix="epoch_")


@pytest.mark.parametrize(
    "names",
    [
        ["ckpt.pdopt", "ckpt.pdparams"],
        ["optimizer.pdparams", "net.pdparams"],
        ["ema.pdparams", "model.pdparams"],
    ],
)
def test_a_plain_checkpoint_gives_its_one_pickled_model(tmp_path, names):
    latest = plain_run(tmp_path, *names).latest()
    for source in (latest, latest.path):
        model = {"w": np.zeros(2, "f4")}
        libckpt.restore(model, source)
        assert model["w"].tolist() == [1, 1]
    model = {"w": np.zeros(2, "f4")}
    libckpt.Run(tmp_path / "next").resume({"model": model}, fallback=latest)
    assert model["w"].tolist() == [1, 1]


def test_no_guess_is_made_between_pickled_models_or_in_a_run(tmp_path):
    latest = plain_run(tmp_path, "g.pdparams", "d.pdparams").latest()
    refused(latest, "invalid", "name one of them: d.pdparams, g.pdparams")
    (latest.path / "d.pdparams").unlink()
    (latest.path / "checkpoint-5").mkdir()
    refused(latest.path, "invalid", "is a run")


def put_shards(folder, index, shard, value):
    places = {name: shard.format(f"-0000{number}-of-00002") for number, name in enumerate("ab", 1)}
    for name, file in places.items():
        safetensors.numpy.save_file({name: np.full(2, value, "f4")}, folder / file)
    (folder / index).write_text(json.dumps({"weight_map": places}))


@pytest.mark.parametrize(
    ("index", "shard"),
    [
        ("model.safetensors.index.fp16.json", "model.fp16{}.safetensors"),
        ("model.safetensors.index.fp16.json", "model{}.fp16.safetensors"),
        ("unet.safetensors.fp16.index.json", "unet{}.fp16.safetensors"),
    ],
)
def test_a_variant_opens_unless_another_model_is_there(tmp_path, index, shard):
    put_shards(tmp_path, index, shard, 16)
    assert converted(tmp_path)["b"][0] == 16
    put_shards(tmp_path, index.replace("fp16", "bf16"), shard.replace("fp16", "bf16"), 8)
    refused(tmp_path, "invalid", "several models.*bf16.*fp16")
    put_shards(tmp_path, "net.safetensors.index.json", "net{}.safetensors", 32)
    assert converted(tmp_path)["b"][0] == 32
    assert converted(tmp_path / index)["b"][0] == 16
