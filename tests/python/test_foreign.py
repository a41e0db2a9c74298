"""Other frameworks' files that NumPy alone can write, and telling them from safetensors."""

import pickle
import sys
import zipfile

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


def test_an_npz_of_objects_is_refused_unrun(tmp_path):
    np.savez(tmp_path / "m.npz", w=np.array([Touch(tmp_path / "marker")]))
    refused(tmp_path / "m.npz", "wrong_format", "Python objects")
    assert not (tmp_path / "marker").exists()


def test_a_changed_byte_of_an_npz_is_damage(tmp_path):
    path = tmp_path / "m.npz"
    np.savez(path, w=np.frombuffer(b"abcdefgh", np.uint8))
    path.write_bytes(path.read_bytes().replace(b"abcdefgh", b"abcdEfgh"))
    refused(path, "damaged", "CRC")


@pytest.mark.parametrize("protocol", [2, 4])
def test_uint16_is_not_bf16_in_a_pickle_that_paddle_did_not_write(tmp_path, protocol):
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(ARRAYS, protocol))
    np.testing.assert_equal(converted(tmp_path / "m.pkl"), ARRAYS)


def test_a_pickled_array_of_objects_is_refused(tmp_path):
    (tmp_path / "m.pdparams").write_bytes(pickle.dumps({"w": np.array([None])}, 4))
    refused(tmp_path / "m.pdparams", "wrong_format", "an array of the dtype O")


def test_safetensors_whose_header_length_starts_like_a_pickle_is_not_one(tmp_path):
    files = (safetensors.numpy.save({"w" * n: np.ones(1)}) for n in range(500, 640))
    (tmp_path / "m").write_bytes(next(file for file in files if file.startswith(b"\x80\x02")))
    assert len(converted(tmp_path / "m")) == 1


def test_a_missing_framework_is_named(tmp_path, monkeypatch):
    with zipfile.ZipFile(tmp_path / "m.pt", "w") as archive:
        archive.writestr("m/data.pkl", pickle.dumps({}, 2))
    (tmp_path / "checkpoint").write_text('model_checkpoint_path: "ckpt-1"\n')
    for package, source in [("torch", tmp_path / "m.pt"), ("tensorflow", tmp_path)]:
        monkeypatch.setitem(sys.modules, package, None)
        error = refused(source, "wrong_format", f"pip install -U {package}")
        assert isinstance(error, ImportError)
