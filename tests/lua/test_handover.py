"""Runs and nested state pass between C, Lua, Python and the ckpt command, and stay equal."""

import json
import math

import libckpt
import ml_dtypes
import numpy as np
import safetensors.numpy
from libckpt.numpy import load_file, save_file
from programs import BUILD, HERE, output
from test_nested import assert_same


def ckpt(*arguments):
    return json.loads(output(BUILD / "bindings/cli/ckpt", "--json", *arguments))


def kept():
    return [checkpoint["step"] for checkpoint in ckpt("ls", "run")["checkpoints"]]


def train_step(state):
    """What every language does for a step."""
    state["model"]["weights"] += 0.25
    state["optimizer"]["moments"][0] /= 3


def state_at(step, *trained_by):
    state = {
        "model": {"weights": np.arange(6, dtype=np.float32).reshape(2, 3)},
        "optimizer": {
            "moments": {0: np.array([1.0, -1.0])},
            "betas": (0.9, None),
            "seed": 2**63 - 1,
            "trained_by": list(trained_by),
        },
    }
    for _ in range(step):
        train_step(state)
    return state


def stored(step):
    checkpoint = libckpt.Checkpoint(f"run/checkpoint-{step}")
    return {item: checkpoint.load(item) for item in checkpoint.items}


def continue_in_python():
    state = {"model": {"weights": np.zeros((2, 3), np.float32)}, "optimizer": {}}
    with libckpt.Run("run") as run:
        assert (run.resume(state).step, run.best().step) == (6, 5)
        assert_same(state, state_at(6, "C", "Lua"))
        state["optimizer"]["trained_by"].append("Python")
        for step in (7, 8, 9):
            train_step(state)
            run.save(step, state, metrics={"loss": abs(step - 5)})


def test_a_run_goes_from_c_to_lua_to_python_to_an_export(lua):
    """Only C states the policy: keep the last two, and the one with the least loss (step 5)."""
    output(BUILD / "tests/lua/start")
    assert kept() == [2, 3]
    assert_same(stored(3), state_at(3, "C"))
    policy = ckpt("ls", "run")["policy"]

    output(lua, HERE / "handover/continue.lua")
    assert kept() == [5, 6]

    continue_in_python()
    assert ckpt("prune", "run")["policy"] == policy
    assert kept() == [5, 8, 9]
    assert_same(stored(9), state_at(9, "C", "Lua", "Python"))

    for choice, step in [("best", 5), ("latest", 9)]:
        assert ckpt("export", "run", choice, "--step", choice)["step"] == step
        exported = safetensors.numpy.load_file(f"{choice}/model.safetensors")
        assert_same(exported, state_at(step)["model"])


RICH = {
    "constants": [None, True, False],
    "integers": [0, -7, 2**53 + 1, 2**63 - 1, -(2**63), 2**64, -(10**40)],
    "floats": [0.1, 1.0, -0.0, 1e300, 2.0**53, 5e-324, math.inf, -math.inf, math.nan],
    "one of each": {"none": None, "int": 1, "float": 1.0, "text": "1", "bytes": b"1"},
    "text": ["", "é", "a\0b"],
    "bytes": [b"", b"ascii", b"\0\xff"],
    "containers": [{}, [], (), (1, (2.0, None)), [[], [{}]], [None, None], {1: "a", 2: "b"}],
    "long": [list(range(625)), (0.5, 2.0) * 50, [2**62 + 1] * 99, [1, 1.0] * 50],
    "keys": {0: 0, "0": 1, -3: 2, 2**53 + 1: 3, "": 4, "a.b": np.ones(1), "a": {"b": np.zeros(1)}},
    "scalars": [np.float64(1.5), np.int8(-3), np.bool_(True), ml_dtypes.bfloat16(2)],
    "arrays": [
        np.array(3),
        np.empty((0, 3), np.float32),
        np.array([2**64 - 1], np.uint64),
        np.arange(6, dtype=np.float16).reshape(2, 3),
        np.arange(3).astype(ml_dtypes.bfloat16),
        np.arange(3).astype(ml_dtypes.float8_e4m3fn),
        np.array([1 + 2j], np.complex64),
    ],
}


def test_nested_state_comes_back_from_lua_with_its_types(lua):
    save_file(RICH, "there.safetensors")
    copy = """
        local ckpt = require "ckpt"
        assert(ckpt.save_file(assert(ckpt.load_file("there.safetensors")), "back.safetensors"))
    """
    output(lua, "-e", copy)
    assert_same(load_file("back.safetensors"), RICH)
