"""A nested state that Python wrote is the same after Lua has loaded and saved it."""

import argparse
from pathlib import Path

import numpy as np
from libckpt import Checkpoint, Run
from programs import output

STATE = {
    "state": {0: {"step": np.float32(3), "mean": np.arange(3.0)}, 1: {}},
    "counted from 1": {2: None, 1: True},
    "sequences": [(), [], (1, 2.0), list(range(70)), tuple(map(float, range(70)))],
    "strings": ["a\0é", b"plain", b"\xff", b""],
    "numbers": [2**53 + 1, -(2**63), 2**64 - 1, -(10**30), -0.0, float("inf"), float("nan")],
    2**70: "a large key",
}

SCRIPT = """
local run = assert(require("ckpt").Run("run"))
local state = {item = {}}
assert(run:resume(state))
assert(run:save(2, state))
assert(run:save(3, {item = assert(run:latest():load("item"))}))
"""


def test_lua_saves_what_python_saved(lua):
    with Run("run") as run:
        run.save(1, {"item": STATE})
    output(lua, "-e", SCRIPT)
    assert repr(Checkpoint("run/checkpoint-3").load("item")) == repr(STATE)
    assert len({path.read_bytes() for path in Path("run").glob("*/item.safetensors")}) == 1


def test_a_restore_fills_a_tensor_that_was_a_numpy_scalar(lua):
    with Run("run") as run:
        for step in (1, 2):
            run.save(step, {"model": {"scale": np.float32(step)}})
    script = """
    local ckpt = require "ckpt"
    local model = assert(ckpt.Checkpoint("run/checkpoint-1"):load("model"))
    assert(ckpt.restore(model, "run/checkpoint-2"))
    assert(model.scale:get() == 2)
    """
    output(lua, "-e", script)


def test_lua_reads_the_parts_of_objects(lua):
    options = argparse.Namespace(rates={0.5: np.full(1, 7.0)}, data=Path("data"))
    with Run("run") as run:
        run.save(1, {"options": options, "epoch": 3})
    script = """
    local saved = assert(require("ckpt").Checkpoint("run/checkpoint-1"))
    local options = assert(saved:load("options"))
    print(options.rates["0.5"]:get(1), options.data, (saved:load("epoch")))
    """
    number, *rest = output(lua, "-e", script).split()
    assert (float(number), rest) == (7, ["data", "3"])
