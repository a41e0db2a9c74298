"""What a resume does to each kind of item."""

import logging
import random
import subprocess
import sys
from collections import namedtuple
from types import MappingProxyType

import libckpt
import numpy as np
import pytest
from libckpt import Run
from run_support import at, flip_last_byte


class Stateful:
    def __init__(self, state=None):
        self.state = state

    def state_dict(self):
        return self.state

    def load_state_dict(self, state):
        self.state = state


def test_the_newest_or_a_chosen_step_is_resumed(tmp_path):
    run = Run(tmp_path, metric="loss", mode="min")
    for step in (0, 1, 2):
        run.save(step, at(step), metrics={"loss": abs(step - 1)})
    for choice, step in ((None, 2), (0, 0), ("best", 1), ("latest", 2)):
        state = at(9)
        found = run.resume(state, step=choice)
        assert found and found.resumed
        assert found.step == state["optimizer"]["step"] == state["model"]["w"][0] == step
    with pytest.raises(FileNotFoundError):
        run.resume(at(9), step=5)
    with pytest.raises(ValueError, match="step"):
        run.resume(at(9), step=-1)


def test_a_dict_is_updated_in_place_and_gains_keys(tmp_path):
    saved = {"w": np.ones((2, 3)), "deep": {3: [np.ones(1), "x"], "new": np.ones(2)}, "n": 2**70}
    Run(tmp_path).save(1, {"stats": saved})
    strided, listed = np.zeros((3, 2)).T, np.zeros(1)
    sequence = [listed]
    deep = {3: sequence, "local": 1}
    stats = {"w": strided, "deep": deep, "n": 0}
    Run(tmp_path).resume({"stats": stats})
    assert stats["w"] is strided and strided.all()
    assert stats["deep"] is deep and deep[3] is sequence and sequence[0] is listed and listed.all()
    assert (sequence[1], deep["local"], deep["new"].tolist(), stats["n"]) == ("x", 1, [1, 1], 2**70)


def test_lists_and_bytes_in_a_dict_may_change_length(tmp_path):
    saved = {"w": np.ones(1), "losses": [0.5] * 500, "seen": [1], "blob": b"abc", "x": np.int8(1)}
    Run(tmp_path).save(1, {"stats": saved})
    stats = {"w": np.zeros(1), "losses": [0.1] * 90, "seen": [0] * 99, "blob": b"", "x": np.half(0)}
    Run(tmp_path).resume({"stats": stats})
    assert stats == saved and type(stats["x"]) is np.int8


def test_named_tuples_and_frozen_mappings_keep_their_types(tmp_path):
    Moments = namedtuple("Moments", "count mean")

    def state(value):
        return {
            "moments": Moments(value, np.full(1, value)),
            "frozen": MappingProxyType({"a": value}),
        }

    Run(tmp_path).save(1, {"stats": state(1)})
    stats = state(0)
    Run(tmp_path).resume({"stats": stats})
    assert stats["moments"].count == stats["moments"].mean[0] == stats["frozen"]["a"] == 1
    assert type(stats["frozen"]) is MappingProxyType


@pytest.mark.parametrize(
    "misfit",
    [{"w": np.zeros(5, np.float32)}, {"w": np.zeros(4)}, {"absent": np.zeros(4, np.float32)}],
)
def test_a_mismatch_anywhere_touches_nothing(tmp_path, misfit):
    Run(tmp_path).save(1, {**at(1), "object": Stateful(1), "last": at(1)["model"]})
    state = {**at(0), "object": Stateful(0), "last": misfit}
    with pytest.raises(ValueError, match=next(iter(misfit))):
        Run(tmp_path).resume(state)
    assert state["model"]["w"][0] == state["optimizer"]["step"] == state["object"].state == 0


def test_a_read_only_array_is_never_written(tmp_path):
    Run(tmp_path).save(1, at(1))
    state = at(0)
    frozen = state["model"]["w"]
    frozen.flags.writeable = False
    Run(tmp_path).resume(state)
    assert (frozen[0], state["model"]["w"][0]) == (0, 1)


def test_a_missing_item_is_an_error_unless_optional(tmp_path):
    Run(tmp_path).save(1, at(1))
    state = {**at(0), "ema": {"w": np.zeros(1)}, "scaler": Stateful("fresh")}
    with pytest.raises(ValueError, match="optional"):
        Run(tmp_path).resume(state)
    with pytest.raises(ValueError, match="emma"):
        Run(tmp_path).resume(state, optional=["emma"])
    Run(tmp_path).resume(state, optional=["ema", "scaler", "model"])
    assert (state["model"]["w"][0], state["scaler"].state) == (1, "fresh")
    assert Run(tmp_path).resume({"scaler": Stateful()}, optional="scaler").step == 1


@pytest.mark.parametrize("victim", ["model", "stats", "object"])
def test_a_fallback_past_damage_leaves_no_mixture(tmp_path, caplog, victim):
    def state(step, **stats):
        return {
            **at(step),
            "stats": {"w": np.full(1, step), **stats},
            "object": Stateful(np.full(1, step)),
        }

    run = Run(tmp_path)
    run.save(1, state(1, old=np.ones(1)))
    flip_last_byte(run.save(2, state(2, new=np.ones(1))).path / f"{victim}.safetensors")
    live = state(0)
    with caplog.at_level(logging.WARNING, "libckpt"):
        assert run.resume(live).step == 1
    assert "checkpoint-2" in caplog.text
    assert live["stats"] == {"w": 1, "old": 1}
    assert live["model"]["w"][0] == live["optimizer"]["step"] == live["object"].state[0] == 1
    assert run.save(2, live).step == 2


def test_all_damaged_is_an_error_not_a_fresh_start(tmp_path):
    flip_last_byte(Run(tmp_path).save(1, at(1)).path / "model.safetensors")
    with pytest.raises(libckpt.Error, match='"w"'):
        Run(tmp_path).resume(at(0))
    assert Run(tmp_path, verify=False).resume(at(0)).step == 1


@pytest.mark.parametrize(
    "tree", [{}, None, {"state": {0: {"b": (0.9, None, b"x")}}, "n": [1, 2.0]}]
)
def test_an_object_gets_the_whole_saved_tree(tmp_path, tree):
    Run(tmp_path).save(1, {"object": Stateful(tree)})
    fresh = Stateful({"stale": 1})
    Run(tmp_path).resume({"object": fresh})
    assert fresh.state == tree


def test_an_object_that_cannot_load_is_refused_when_it_is_saved(tmp_path):
    class WriteOnly:
        def state_dict(self):
            return {}

    with pytest.raises(TypeError, match="load_state_dict"):
        Run(tmp_path).save(1, {"object": WriteOnly()})


@pytest.mark.parametrize(
    ("make", "draw"),
    [
        (random.Random, lambda generator: generator.gauss(0, 1)),
        (np.random.RandomState, lambda generator: generator.normal()),
        (np.random.default_rng, lambda generator: generator.integers(2**31, dtype=np.uint32)),
        (np.random.Philox, lambda generator: generator.random_raw()),
        (np.random.MT19937, lambda generator: generator.random_raw()),
    ],
)
def test_a_generator_goes_on_where_it_was(tmp_path, make, draw):
    first, second = make(1), make(2)
    draw(first)
    Run(tmp_path).save(1, {"generator": first})
    Run(tmp_path).resume({"generator": second})
    assert [draw(first) for _ in range(3)] == [draw(second) for _ in range(3)]


def test_generators_are_restored_after_items_that_draw_from_them(tmp_path):
    own = random.Random(1)

    def draw():
        return random.random(), np.random.normal(), own.random()

    loader = Stateful()
    loader.load_state_dict = lambda _: draw()
    state = {"rng": libckpt.rng, "own": own, "loader": loader}
    Run(tmp_path).save(1, state)
    expected = draw()
    Run(tmp_path).resume(state)
    assert draw() == expected


def test_a_bare_state_dict_is_saved_and_filled_without_a_copy(tmp_path):
    script = """
import resource, sys, numpy as np, libckpt
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
state = {"model": {"w": np.ones(256 << 20, np.uint8), "step": 1}, "rng": libckpt.rng}
before = peak()
run = libckpt.Run(sys.argv[1], durable=False)
run.save(1, state)
state["model"]["w"][:] = 0
run.resume(state)
assert state["model"]["w"].min() == 1
assert peak() - before < 128, peak() - before
assert not {"torch", "paddle", "jax", "transformers"} & set(sys.modules)
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


def test_a_list_in_two_places_stays_shared_only_if_it_was_saved_alike(tmp_path):
    saved = {"train": [1, np.ones(2)], "alias": [1, np.ones(2)], "valid": [1, np.zeros(2)]}
    Run(tmp_path).save(1, {"stats": saved})
    shared = []
    stats = dict.fromkeys(saved, shared)
    Run(tmp_path).resume({"stats": stats})
    np.testing.assert_equal(stats, saved)
    assert stats["train"] is stats["alias"] is shared
