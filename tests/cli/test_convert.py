"""ckpt convert, and what every command says of other frameworks' files."""

import json

import libckpt
import numpy as np
import pytest
from libckpt.numpy import load_file, save_file
from support import ckpt, flip_last_bit, floats, report, snapshot, weights

TENSORS = {
    "encoder.embed": floats(1, 4, 8),
    "encoder.layer": floats(2, 8, 8),
    "decoder.layer": floats(3, 8, 8),
    "step": np.array(7),
}
SIDE_FILES = {"config.json": '{"dtype": "float32"}', "merges.txt": "a b"}


@pytest.fixture
def model(tmp_path):
    folder = tmp_path / "model"
    folder.mkdir()
    save_file(TENSORS, folder / "model.safetensors", {"licence": "mit"})
    for name, text in SIDE_FILES.items():
        (folder / name).write_text(text)
    return folder


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def visible(folder):
    return sorted(path.name for path in folder.glob("[!.]*"))


def assert_holds(path, expected):
    found = load_file(path)
    assert found.keys() == expected.keys()
    for name, values in expected.items():
        np.testing.assert_array_equal(found[name], values, strict=True)


def test_without_rules_the_bytes_are_the_same_even_through_shards(model, out, file):
    ckpt("convert", model, out, "--max-shard-size", "300")
    assert len(list(out.glob("*.safetensors"))) > 1
    ckpt("convert", out, file)
    assert file.read_bytes() == (model / "model.safetensors").read_bytes()


def test_aliases_are_expanded(file):
    tied = floats(1, 64)
    save_file({"a": tied, "b": tied}, file)
    expanded = file.read_bytes()
    save_file({"a": tied, "b": tied}, file, dedupe=True)
    ckpt("convert", file, file)
    assert file.read_bytes() == expanded


def test_flags_repeat_and_see_the_new_names(model, file):
    flags = "--rename encoder=enc --rename=step=n --only enc --only n --skip enc.embed --skip typo"
    done = report("convert", model, file, *flags.split())
    assert sorted(done["loaded"]) == ["enc.layer", "n"]
    assert sorted(done["skipped"]) == ["decoder.layer", "enc.embed"]
    assert done["unmatched"] == ["typo"]
    assert_holds(file, {"enc.layer": TENSORS["encoder.layer"], "n": TENSORS["step"]})
    assert report("inspect", file)["metadata"] == {"licence": "mit"}


def test_flags_add_to_a_rules_file(model, file, tmp_path):
    rules = tmp_path / "rules.json"
    rules.write_text(json.dumps({"skip": ["encoder"]}))
    assert "encoder" in ckpt("convert", model, file, "--rules", rules, "--skip", "step").stdout
    assert list(load_file(file)) == ["decoder.layer"]
    rules.write_text(json.dumps({"resize": ["encoder"]}))
    assert "resize" in ckpt("convert", model, file, "--rules", rules, status=2).stderr


@pytest.mark.parametrize(
    ("flags", "status"),
    [("--only typo", 1), ("--rename encoder=decoder", 1), ("--rename a", 2), ("--item ema", 2)],
)
def test_senseless_requests_write_nothing(flags, status, model, out):
    ckpt("convert", model, out, *flags.split(), status=status)
    assert not out.exists()


def test_cast_updates_the_config_and_spares_integers(model, out):
    assert "step" not in report("convert", model, out, "--dtype", "f16")["cast"]
    assert_holds(out, {k: v.astype(np.float16) if v.ndim else v for k, v in TENSORS.items()})
    assert json.loads((out / "config.json").read_text()) == {"dtype": "float16"}


def test_overflow_is_a_warning(file):
    save_file({"big": floats(1e10, 3)}, file)
    assert '3 of the values of "big"' in ckpt("convert", file, file, "--dtype", "f16").stderr


def test_folder_gets_no_other_weights_or_training_state(model, out, tmp_path):
    others = "tf_model.h5 flax_model.msgpack rust_model.ot 64.tflite model.onnx q4.gguf ckpt.pth"
    others += " pytorch_model.bin pytorch_model.bin.index.json old.safetensors .gitattributes"
    others += " optimizer.pt rng_state_0.pth trainer_state.json training_args.bin"
    for name in others.split():
        (model / name).write_text("x")
    (model / "onnx").mkdir()
    (tmp_path / "blob").write_text("words")
    (model / "vocab.json").symlink_to("../blob")
    ckpt("convert", model, out)
    assert visible(out) == sorted([*SIDE_FILES, "model.safetensors", "vocab.json"])
    assert not (out / "vocab.json").is_symlink()
    assert (out / "vocab.json").read_text() == "words"
    ckpt("convert", model / "model.safetensors", out)
    assert visible(out) == ["model.safetensors"]


def test_checkpoint_gives_an_item_and_its_attached_files(run, out, file):
    ckpt("convert", run / "checkpoint-300", out)
    assert_holds(out, weights(300))
    assert visible(out) == ["config.json", "model.safetensors"]
    ckpt("convert", run / "checkpoint-300", file, "--item", "optimizer")
    assert list(load_file(file)) == ["moment"]


def test_run_is_not_a_source(run, out):
    assert "checkpoint-STEP" in ckpt("convert", run, out, status=2).stderr


def test_nested_state_survives_only_with_all_its_names(tmp_path, file):
    with libckpt.Run(tmp_path / "run") as run:
        run.save(1, {"model": {"a": {"w": floats(1, 2)}, "b": floats(2, 2), "lr": 0.1}})
    source = tmp_path / "run/checkpoint-1"
    assert not ckpt("convert", source, file).stderr
    assert file.read_bytes() == (source / "model.safetensors").read_bytes()
    assert "only the tensors" in ckpt("convert", source, file, "--skip", "b").stderr
    assert b"ckpt.tree" not in file.read_bytes()


@pytest.mark.parametrize("name", ["model.safetensors", "new.safetensors", "folder"])
def test_nothing_is_written_inside_a_checkpoint(name, model, run):
    before = snapshot(run)
    ckpt("convert", model, run / "checkpoint-100" / name, status=2)
    assert snapshot(run) == before


def test_source_folder_that_is_no_export_is_not_replaced(model):
    before = snapshot(model)
    assert report("convert", model, model, status=1)["error"]["status"] == "exists"
    assert snapshot(model) == before


@pytest.mark.parametrize("source", [".", "model.safetensors"])
def test_export_converted_onto_itself_keeps_all_its_files(source, tmp_path, out):
    with libckpt.Run(tmp_path / "run") as run:
        run.save(1, {"model": weights(1)}, files={"tokenizer/vocab.bin": b"words"})
        run.export(out, step=1)
    ckpt("convert", out / source, out, "--dtype", "f16")
    assert load_file(out)["h.0.weight"].dtype == np.float16
    assert (out / "tokenizer/vocab.bin").read_bytes() == b"words"


def test_damage_leaves_the_destination_as_it_was(model):
    file = model / "model.safetensors"
    flip_last_bit(file)
    before = snapshot(model)
    assert report("convert", file, file, status=1)["error"]["status"] == "damaged"
    assert snapshot(model) == before


TENSORFLOW = {"checkpoint-1.index": bytes(range(99)), "checkpoint-1.data-00000-of-00001": bytes(99)}


@pytest.mark.parametrize("command", ["inspect", "verify", "convert"])
@pytest.mark.parametrize("name", [*TENSORFLOW, "checkpoint-1", "."])
def test_tensorflows_files_point_to_python(command, name, tmp_path, out):
    for path, data in TENSORFLOW.items():
        (tmp_path / path).write_bytes(data)
    message = ckpt(command, tmp_path / name, *[out] * (command == "convert"), status=1)
    assert "TensorFlow" in message.stdout + message.stderr
    assert "python -m libckpt convert SRC DEST" in message.stdout + message.stderr


@pytest.mark.parametrize(
    ("text", "words"),
    [("version https://git-lfs.github.com/spec/v1\n", "Git LFS"), ("<html></html>", "an HTML")],
)
def test_index_that_failed_to_download_is_named(text, words, tmp_path):
    (tmp_path / "model.safetensors.index.json").write_text(text)
    error = report("inspect", tmp_path, status=1)["error"]
    assert error["status"] == "wrong_format"
    assert words in error["message"]
