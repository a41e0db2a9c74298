"""Run.resume(fallback=...): where the weights of a new run come from."""

import logging
import sys

import libckpt
import numpy as np
import pytest
from libckpt.numpy import save_file
from numpy.testing import assert_equal
from run_support import at, flip_last_byte


@pytest.fixture
def run(tmp_path):
    return libckpt.Run(tmp_path / "run")


@pytest.fixture
def pretrained(tmp_path):
    (tmp_path / "pretrained").mkdir()
    save_file(at(7)["model"], tmp_path / "pretrained" / "model.safetensors")
    return tmp_path / "pretrained"


@pytest.fixture(autouse=True)
def without_a_hub(monkeypatch):
    monkeypatch.setitem(sys.modules, "huggingface_hub", None)


def test_first_source_that_is_there_gives_only_weights(run, pretrained, tmp_path, caplog):
    caplog.set_level(logging.INFO, "libckpt")
    state = at(0)
    found = run.resume(state, fallback=[tmp_path / "absent", pretrained, "hf://never/reached"])
    assert (found.step, found.resumed, found.path) == (0, False, pretrained)
    assert found.report.loaded == ["w"]
    assert_equal(state, {**at(0), "model": at(7)["model"]})
    assert "absent" in caplog.text and not run.path.exists()


def test_checkpoint_wins_over_the_fallback(run, pretrained):
    run.save(3, at(3))
    state = at(0)
    found = run.resume(state, fallback=pretrained, resize="w")
    assert (found.step, found.resumed, found.report) == (3, True, None)
    assert_equal(state, at(3))


def test_damaged_run_does_not_fall_back(run, pretrained):
    flip_last_byte(run.save(3, at(3)).path / "model.safetensors")
    with pytest.raises(libckpt.Error, match="damaged"):
        run.resume(at(0), fallback=pretrained)


def test_rules_reach_the_model_and_its_copy(run, pretrained, caplog):
    sizes = {"model_critic": 2, "model_ema": 5, "model": 5}
    state = {name: {"w": np.zeros(size, np.float32)} for name, size in sizes.items()}
    assert run.resume(state, fallback=str(pretrained), resize="w").report.resized == ["w"]
    assert state["model"]["w"].tolist() == state["model_ema"]["w"].tolist() == [7, 7, 7, 7, 0]
    assert not state["model_critic"]["w"].any() and "model_critic" in caplog.text


def test_other_weights_that_hold_a_number_are_left_alone(run, pretrained, caplog):
    state = {"model": at(0)["model"], "model_ema": {**at(0)["model"], "decay": 0.9}}
    assert run.resume(state, fallback=pretrained).path == pretrained
    assert_equal(state, {"model": at(7)["model"], "model_ema": {**at(0)["model"], "decay": 0.9}})
    assert 'leaves "model_ema" as it is' in caplog.text and "decay" in caplog.text


def test_a_repository_without_its_scheme_gets_a_hint(run, caplog):
    assert run.resume(at(0), fallback="no-such-org/name") is None
    assert '"hf://no-such-org/name"' in caplog.text


def test_checkpoint_gives_each_item_its_namesake(tmp_path):
    def pair(first, second):
        return {"actor": at(first)["model"], "critic": at(second)["model"]}

    source = libckpt.Run(tmp_path / "old", weights=pair(0, 0)).save(9, pair(1, 2))
    run, state = libckpt.Run(tmp_path / "new", weights=pair(0, 0)), pair(0, 0)
    assert run.resume(state, fallback=source.path).step == 0
    assert_equal(state, pair(1, 2))
    run.resume(state, fallback=source, item="critic")
    assert_equal(state, pair(2, 2))


def test_all_absent_is_a_fresh_start_with_a_warning(run, tmp_path, caplog):
    assert run.resume(at(0), fallback=[tmp_path / "absent" / "deeper"]) is None
    assert [record.levelname for record in caplog.records] == ["WARNING"]
    assert "absent/deeper" in caplog.text


@pytest.mark.parametrize("name", ["damaged.safetensors", "empty", "dangling", "dangling/below"])
def test_faulty_source_is_not_passed_over(run, pretrained, tmp_path, name):
    save_file(at(1)["model"], tmp_path / "damaged.safetensors")
    flip_last_byte(tmp_path / "damaged.safetensors")
    (tmp_path / "empty").mkdir()
    (tmp_path / "dangling").symlink_to("unmounted")
    with pytest.raises(libckpt.Error):
        run.resume(at(0), fallback=[tmp_path / name, pretrained])


@pytest.mark.parametrize(
    ("keywords", "complaint"),
    [
        ({"fallback": "p", "skipp": "w"}, "skipp"),
        ({"fallback": "p", "rename": "w"}, "rename"),
        ({"fallback": "p", "rules": "absent.json"}, "absent.json"),
        ({"fallback": "p", "only": ""}, "empty"),
        ({"fallback": [3]}, "path"),
        ({"skip": "w"}, "only to a fallback"),
    ],
)
def test_mistake_shows_even_when_the_run_resumes(run, keywords, complaint):
    run.save(3, at(3))
    state = at(0)
    with pytest.raises(libckpt.Error, match=complaint):
        run.resume(state, **keywords)
    assert_equal(state, at(0))


def test_fallback_needs_weights_to_fill(run, pretrained):
    with pytest.raises(ValueError, match="weights="):
        run.resume({"net": at(0)["model"]}, fallback=pretrained)


def test_hub_address_names_the_package_that_it_needs(run):
    with pytest.raises(ImportError, match="pip install huggingface_hub"):
        run.resume(at(0), fallback="hf://org/name")
