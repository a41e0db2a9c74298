"""Arrays are freed as soon as their user drops them. A GPU cannot wait for the cycle collector."""

import gc
import logging
import weakref

import libckpt
import numpy as np
import pytest
from libckpt import Run
from libckpt._native import constants
from libckpt._run import preview
from run_support import at, flip_last_byte


class Counter:
    def state_dict(self):
        return {"counts": np.zeros(2)}

    def load_state_dict(self, saved):
        pass


def start_afresh(place, state, saved):
    assert Run(place).resume(state) is None


def start_from_a_fallback(place, state, saved):
    assert not Run(place).resume(state, fallback=[f"{saved.path}-absent", saved]).resumed


def resume(place, state, saved):
    with Run(place) as run:
        run.save(1, state)
    assert Run(place).resume(state).step == 1


def resume_past_damage(place, state, saved):
    run = Run(saved.path.parent)
    flip_last_byte(run.save(2, state).path / "model.safetensors")
    assert run.resume(state).step == 1


def restore(place, state, saved):
    assert libckpt.restore(state["model"], saved).loaded


def save_in_the_background(place, state, saved):
    with Run(place, keep_last=1) as run:
        run.save(1, state, wait=False)
        run.save(2, state, wait=False, copy=False).wait_captured()


def new_state():
    return at(1) | {"counter": Counter(), "rng": np.random.default_rng(0)}


@pytest.fixture
def nothing_collects():
    gc.disable()
    logging.disable()  # pytest keeps the records, with any exception in them.
    yield
    logging.disable(logging.NOTSET)
    gc.enable()


@pytest.mark.parametrize("by_url", [False, True])
@pytest.mark.parametrize(
    "use",
    [
        start_afresh,
        start_from_a_fallback,
        resume,
        resume_past_damage,
        restore,
        save_in_the_background,
    ],
)
def test_no_cycle_keeps_a_state(tmp_path, nothing_collects, use, by_url):
    saved, state = Run(tmp_path / "saved").save(1, new_state()), new_state()
    weights = weakref.ref(state["model"]["w"])
    use(f"memory://{tmp_path.name}" if by_url else tmp_path / "run", state, saved)
    del state
    assert weights() is None


def test_a_look_at_an_empty_run_keeps_no_caller(tmp_path, nothing_collects):
    """Python 3.12 is apt to. It is tested without torch, for whose modules a resume looks."""

    def look():
        weights = np.zeros(1)
        assert preview._find(run._handle, constants.LATEST) is None
        return weakref.ref(weights)

    run = Run(tmp_path)
    assert look()() is None
