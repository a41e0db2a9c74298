"""libckpt.restore into dicts of NumPy arrays."""

import json
import pickle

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
    with pytest.raises(libckpt.Error, match=r"skip.*strict=False") as caught:
        libckpt.restore(target, path)
    assert not target["a"].any()
    report = pickle.loads(pickle.dumps(caught.value)).report
    assert (report.missing, report.unexpected) == (["c"], ["b"])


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


def test_rules_choose_and_rename(path, caplog):
    save_file({"enc.w": np.ones(2), "enc.embs": np.ones(3), "dec.w": np.ones(1)}, path)
    target = {"e.w": np.zeros(2), "e.embs": np.zeros(5), "dec.w": np.zeros(1)}
    report = libckpt.restore(target, path, rename={"enc": "e"}, only="e", skip=["e.embs", "e.v"])
    assert_equal(target, {"e.w": np.ones(2), "e.embs": np.zeros(5), "dec.w": np.zeros(1)})
    assert (report.loaded, sorted(report.skipped)) == (["e.w"], ["dec.w", "e.embs"])
    assert report.unmatched == ["e.v"] and "e.v" in caplog.text
    assert "loaded" in str(report).lower() and len(str(report).splitlines()) > 2


def test_resize_keeps_new_rows_and_shrinks_only_when_allowed(path):
    larger, smaller = np.full((3, 3), -1.0), np.zeros((1, 3))
    assert libckpt.restore({"a": larger}, path, only="a", resize="a").resized == ["a"]
    assert_equal(larger, [*SAVED["a"], [-1, -1, -1]])
    with pytest.raises(libckpt.Error, match='"a"'):
        libckpt.restore({"a": smaller}, path, only="a", resize="a")
    libckpt.restore({"a": smaller}, path, only="a", resize="a", shrink=True)
    assert_equal(smaller, SAVED["a"][:1])


def test_remap_reorders_rows(path):
    target = {"a": np.full((3, 3), -1.0), "b": np.zeros(2, np.int64)}
    libckpt.restore(target, path, remap={"a": np.array([1, -1, 0]), "b": [3, 2]})
    assert_equal(target, {"a": np.array([[3, 4, 5], [-1, -1, -1], [0, 1, 2]]), "b": [3, 2]})


def test_floats_are_cast_unless_forbidden(path):
    target = {**zeros(), "a": np.zeros((2, 3), np.float16)}
    with pytest.raises(libckpt.Error, match="F16"):
        libckpt.restore(target, path, cast=False)
    assert libckpt.restore(target, path).cast == ["a"]
    assert_equal(target, SAVED)


def test_keywords_add_to_a_rules_file(path, tmp_path):
    rules = tmp_path / "rules.json"
    rules.write_text(json.dumps({"rename": {"a": "x"}, "skip": ["b"], "remap": {"x": [1, 0]}}))
    target = {"x": np.zeros((2, 3)), "c": np.zeros(1)}
    assert sorted(libckpt.restore(target, path, rules=rules, skip="c").skipped) == ["b", "c"]
    assert_equal(target["x"], SAVED["a"][::-1])


@pytest.mark.parametrize(
    "rules",
    [{"skip": [1]}, {"rename": ["a"]}, {"remap": {"a": [0.5, 1]}}, {"remap": {"a": {1: 0, 0: 1}}}],
)
def test_rule_of_the_wrong_type_is_refused(path, rules):
    with pytest.raises(TypeError, match=next(iter(rules))):
        libckpt.restore(zeros(), path, **rules)


def test_an_empty_only_does_not_mean_everything(path):
    rules, target = path.with_name("rules.json"), zeros()
    rules.write_text('{"only": []}')
    for keywords in ({"only": []}, {"only": iter(())}, {"rules": rules}):
        with pytest.raises(ValueError, match="only is empty"):
            libckpt.restore(target, path, **keywords)
    assert_equal(target, zeros())


def test_an_absent_path_that_reads_like_a_repository_gets_a_hint(tmp_path, monkeypatch, caplog):
    monkeypatch.chdir(tmp_path)
    (tmp_path / "models").mkdir()
    for source, hinted in {"org/v1.5": True, "models/a": False, "a/b.safetensors": False}.items():
        with pytest.raises(FileNotFoundError) as raised:
            libckpt.restore(zeros(), source)
        assert (f"hf://{source}" in str(raised.value)) == hinted
    assert libckpt.Run("out").resume({"model": zeros()}, fallback="org/name") is None
    assert "hf://org/name" in caplog.text


def test_the_class_of_an_error_goes_by_the_name_that_a_traceback_prints(tmp_path):
    with pytest.raises(libckpt.FileNotFoundError) as raised:
        libckpt.restore(zeros(), tmp_path / "absent")
    assert pickle.loads(pickle.dumps(raised.type)) is raised.type  # A DataLoader's worker does so.
    assert not hasattr(libckpt, "open")
