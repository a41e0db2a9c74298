"""Files that Paddle wrote, as sources of a restore or a conversion."""

import libckpt
import ml_dtypes
import numpy as np
import paddle
import pytest
from foreign_support import Touch, converted, refused


def arrays(layer):
    return {name: tensor.numpy() for name, tensor in layer.state_dict().items()}


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_a_state_dict_restores_without_its_bookkeeping(tmp_path, caplog, protocol):
    paddle.seed(0)
    saved, fresh = paddle.nn.Linear(4, 3), paddle.nn.Linear(4, 3)
    paddle.save(saved.state_dict(), str(tmp_path / "m.pdparams"), protocol=protocol)
    libckpt.restore(fresh, tmp_path / "m.pdparams")
    np.testing.assert_equal(arrays(fresh), arrays(saved))
    assert "left out" not in caplog.text


@pytest.mark.parametrize("protocol", [2, 4])
@pytest.mark.parametrize("wrapped", [False, True])
def test_bf16_comes_back_from_uint16_whatever_the_file_is_called(tmp_path, wrapped, protocol):
    state = {"w": paddle.to_tensor([1.5, -2.0]).astype("bfloat16"), "none": paddle.empty([0, 2])}
    saved = {"model": state, "epoch": 2, "loss": np.float32(0.5)} if wrapped else state
    paddle.save(saved, str(tmp_path / "weights"), protocol=protocol)
    found = converted(tmp_path / "weights")
    assert found["w"].dtype == ml_dtypes.bfloat16
    assert (found["w"].tolist(), found["none"].shape) == ([1.5, -2.0], (0, 2))


def test_a_model_folder_gives_its_state(tmp_path):
    paddle.save({"w": paddle.ones([2])}, str(tmp_path / "model_state.pdparams"))
    np.testing.assert_equal(converted(tmp_path), {"w": np.ones(2)})


def test_an_array_that_was_split_is_joined(tmp_path, monkeypatch):
    # Paddle splits past 1 GiB. This lowers the count of elements that it works out from that.
    monkeypatch.setattr(paddle.framework.io_utils, "int", lambda n: min(int(n), 5), raising=False)
    values = np.arange(12, dtype=np.float32).reshape(3, 4)
    paddle.save({"w": paddle.to_tensor(values)}, str(tmp_path / "m.pdparams"), protocol=2)
    assert b"w@@.2" in (tmp_path / "m.pdparams").read_bytes()
    np.testing.assert_equal(converted(tmp_path / "m.pdparams"), {"w": values})


def test_a_pickle_that_would_run_code_is_refused_unrun(tmp_path):
    marker, path = tmp_path / "marker", tmp_path / "m.pdparams"
    paddle.save({"w": paddle.ones([2]), "extra": Touch(marker)}, str(path))
    refused(path, "wrong_format", "builtins.exec.* could run code")
    assert not marker.exists()
