"""libckpt.average, convert and diff."""

import libckpt
import numpy as np
import pytest
from libckpt.numpy import load_file, save_file
from numpy.testing import assert_equal


@pytest.fixture
def run(tmp_path):
    run = libckpt.Run(tmp_path / "run", metric="loss", mode="min")
    for step, loss in ((1, 0.1), (2, 0.5), (3, 0.2)):
        model = {"w": np.full(2, step, np.float32), "count": np.array(step)}
        state = {"model": model, "ema": {"w": 10 * model["w"]}}
        run.save(step, state, {"loss": loss}, files={"config.json": b'{"step": %d}' % step})
    return run


def test_average_of_the_best_takes_counters_and_files_from_the_newest(run, tmp_path):
    dest = libckpt.average(run.top(2)[::-1], tmp_path / "soup")
    assert_equal(load_file(dest), {"w": [2, 2], "count": 3})
    assert (dest / "config.json").read_text() == '{"step": 3}'


def test_average_takes_paths_weights_an_item_and_a_dtype(run, tmp_path):
    paths = (checkpoint.path for checkpoint in run.last(2))
    dest = tmp_path / "ema.safetensors"
    libckpt.average(paths, dest, weights=[3, 1], item="ema", dtype=np.float16)
    mean = load_file(dest)["w"]
    assert (mean.tolist(), mean.dtype) == ([27.5, 27.5], np.float16)


@pytest.mark.parametrize(("count", "weights"), [(0, None), (2, [1]), (2, [1, 1, 1])])
def test_average_needs_sources_and_a_weight_for_each(run, tmp_path, count, weights):
    with pytest.raises(ValueError):
        libckpt.average(run.checkpoints()[:count], tmp_path / "soup", weights=weights)
    assert not (tmp_path / "soup").exists()


def test_convert_applies_rules_and_reports(run, tmp_path):
    dest = tmp_path / "out.safetensors"
    report = libckpt.convert(run.best(), dest, skip="count", rename={"w": "v"}, dtype="F16")
    assert (report.loaded, report.skipped, report.cast) == (["v"], ["count"], ["v"])
    assert_equal(load_file(dest), {"v": [1, 1]})


def test_diff_lists_only_what_differs(tmp_path):
    a, b, same = tmp_path / "a.safetensors", tmp_path / "b.safetensors", np.ones(1)
    save_file({"same": same, "w": np.array([1.0, 2, 3]), "old": np.ones(2, np.int8)}, a)
    save_file({"same": same, "w": np.array([1, 2.5, np.nan]), "new": np.ones((1, 2))}, b)
    assert libckpt.diff(a, a) == []
    new, old, w = sorted(libckpt.diff(a, b), key=lambda each: each.name)
    assert (new.change, new.shape_before, new.shape_after) == ("added", None, (1, 2))
    assert (old.change, old.dtype_before, old.dtype_after) == ("removed", "I8", None)
    assert (old.largest, old.differing) == (None, None)
    assert (w.change, w.largest, w.differing) == ("changed", 0.5, 2)
    assert (w.nans_before, w.nans_after) == (0, 1)


def test_diff_compares_an_item_of_two_checkpoints(run):
    assert [each.largest for each in libckpt.diff(*run.last(2), item="ema")] == [10]
