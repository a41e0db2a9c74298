"""Files that Paddle wrote, as sources of a restore or a conversion."""

import libckpt
import ml_dtypes
import numpy as np
import paddle
import pytest
from foreign_support import Touch, assert_same, converted, dotted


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


def test_a_pickle_that_would_run_code_is_read_unrun(tmp_path, caplog):
    marker, path = tmp_path / "marker", tmp_path / "m.pdparams"
    paddle.save({"w": paddle.ones([2]), "extra": Touch(marker)}, str(path))
    np.testing.assert_equal(converted(path), {"w": np.ones(2)})
    assert "extra (builtins.exec)" in caplog.text
    assert not marker.exists()


@pytest.mark.parametrize("protocol", [2, 3, 4])
def test_every_dtype_and_a_nested_state_read_as_paddle_reads_them(tmp_path, protocol):
    paddle.seed(0)
    layer = paddle.nn.Linear(4, 3)
    optimizer = paddle.optimizer.Adam(parameters=layer.parameters())
    layer(paddle.randn([2, 4])).sum().backward()
    optimizer.step()
    dtypes = [
        "bool",
        "uint8",
        "int8",
        "int16",
        "int32",
        "int64",
        "float16",
        "float32",
        "float64",
        "complex64",
    ]
    typed = {dtype: (paddle.rand([2, 3]) * 100).astype(dtype) for dtype in dtypes}
    saved = {"net": layer.state_dict(), "adam": optimizer.state_dict(), "all": [typed]}
    paddle.save(saved, str(tmp_path / "m.pdopt"), protocol=protocol)
    theirs = paddle.load(str(tmp_path / "m.pdopt"), return_numpy=True)
    assert_same(converted(tmp_path / "m.pdopt"), dotted(theirs, np.ndarray))


def test_a_tensor_of_a_static_graph_is_read_without_eval(tmp_path):
    values = paddle.arange(6, dtype="float32").reshape([2, 3])
    paddle.save({"nested": [values.get_tensor()]}, str(tmp_path / "m.pdparams"))
    assert b"eval" in (tmp_path / "m.pdparams").read_bytes()
    assert_same(converted(tmp_path / "m.pdparams"), {"nested.0": values.numpy()})
