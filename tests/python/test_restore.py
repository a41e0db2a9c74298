"""libckpt.restore into dicts of NumPy arrays."""

import libckpt
import numpy as np
import pytest
from libckpt.numpy import save_file
from numpy.testing import assert_equal

SAVED = {"a": np.arange(6.0).reshape(2, 3), "b": np.arange(4)}


def zeros():
    return {name: np.zeros_like(array) for name, array in SAVED.items()}


@pytest.fixture
def path(tmp_path):
    save_file(SAVED, tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


def test_the_given_memory_is_filled(path):
    memory = np.zeros((3, 4))
    report = libckpt.restore({**zeros(), "a": memory.T[::2]}, path.parent)
    assert_equal(memory.T[::2], SAVED["a"])
    assert not memory.T[1::2].any()
    assert sorted(report.loaded) == ["a", "b"]
    assert report.skipped == report.missing == report.unexpected == report.resized == []


def test_strict_mismatch_touches_nothing(path):
    target = {"a": np.zeros((2, 3)), "c": np.zeros(1)}
    with pytest.raises(libckpt.Error):
        libckpt.restore(target, path)
    assert not target["a"].any()


def test_lenient_restore_reports_each_name(path):
    target = {"a": np.zeros((2, 3)), "c": np.zeros(1)}
    report = libckpt.restore(target, path, strict=False)
    assert_equal(target, {"a": SAVED["a"], "c": np.zeros(1)})
    assert (report.loaded, report.missing, report.unexpected) == (["a"], ["c"], ["b"])
    assert repr(report) == "<Report: 1 loaded, 1 missing (c), 1 unexpected (b)>"


def test_wrong_shape_is_an_error_even_when_lenient(path):
    with pytest.raises(libckpt.Error, match=r'"a".*\[2, 3\].*\[3, 2\]'):
        libckpt.restore({"a": np.zeros((3, 2))}, path, strict=False)


@pytest.mark.parametrize("value", [np.broadcast_to(0.0, (2, 3)), 1.5])
def test_target_that_cannot_be_filled_is_refused(path, value):
    with pytest.raises(libckpt.Error, match='"a"'):
        libckpt.restore({**zeros(), "a": value}, path)


def test_nested_target_is_filled(path):
    save_file({"layers": [SAVED]}, path)
    target = {"layers": [zeros()]}
    libckpt.restore(target, path)
    assert_equal(target, {"layers": [SAVED]})


def test_checkpoint_gives_its_weights_or_the_named_item(tmp_path):
    doubled = {name: 2 * array for name, array in SAVED.items()}
    with libckpt.Run(tmp_path) as run:
        run.save(1, {"model_ema": SAVED, "moments": doubled})
        checkpoint = run.latest()
    target = zeros()
    for source in (checkpoint, checkpoint.path):
        libckpt.restore(target, source)
        assert_equal(target, SAVED)
        libckpt.restore(target, source, item="moments")
        assert_equal(target, doubled)


def test_item_of_a_plain_file_is_an_error(path):
    with pytest.raises(libckpt.Error):
        libckpt.restore(zeros(), path, item="model")
