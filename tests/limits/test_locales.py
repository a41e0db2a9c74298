"""A locale with another decimal point changes nothing: a comma, or the two bytes of U+066B."""

import os
import re
import subprocess
import sys
from pathlib import Path

import pytest
from support import PROGRAM, make_trainer_run

POINTS = {"de_DE": ",", "ps_AF": "\u066b"}
BUILD = Path(os.environ["CKPT_LIBRARY"]).resolve().parents[1]

PYTHON = """
import locale, libckpt, numpy, os
locale.setlocale(locale.LC_ALL, "")
print(locale.localeconv()["decimal_point"])
os.environ["CKPT_KEEP_HOURS"] = "1000000.5"
run = libckpt.Run.from_env(path="root/run", metric="loss", mode="min", max_shard_size="0.5KB")
with run:
    for step, loss in enumerate([0.75, 1.5e-7, 2.5], 1):
        run.save(step, {"model": {"w": numpy.ones(2), "rate": 0.25}}, metrics={"loss": loss})
    print(run, run.latest().load("model"), [score.value for score in run.history()])
    print([verdict.reason for verdict in run.prune(dry_run=True, keep_hours=0.5)][0])
print(open("root/run/.ckpt/policy.json").read())
print(libckpt.sweep("root", mode="max", final=True, dry_run=True))
print(libckpt.sweep("root", metric="loss", mode="min", final=True, export="out"))
print(libckpt.sweep("root", metric="loss", mode="min", final=True, export="out").exported)
"""

LUA = """
assert(os.setlocale(""))
print((io.popen("locale decimal_point"):read("*l")))
local ckpt = require "ckpt"
local run = assert(ckpt.Run("root/run", { keep_hours = 3 / 2, metric = "loss", mode = "min" }))
local state = { model = { w = ckpt.tensor("F32", { 1 }, { 1 / 4 }), rate = 1 / 8 } }
print(run, assert(run:save(1, state, { metrics = { loss = 3 / 4 } })))
assert(run:latest().metrics.loss == 3 / 4 and run:latest():load("model").rate == 1 / 8)
print(pcall(ckpt.tensor, "I32", { 1 }, { 1 / 2 }))
print(assert(ckpt.sweep("root", { metric = "loss", mode = "min", final = true })))
"""

SHELL = """
locale decimal_point
"$0" score root/theirs 2 f1=0.125
"$0" prune root/theirs --keep-hours 0.5 --dry-run | grep -o 'one per.*h'
"$0" inspect root/theirs/checkpoint-2/model.safetensors
"$0" average root/theirs/* --weights 0.5,1.5 -o mean.safetensors --json
"$0" diff mean.safetensors root/theirs/checkpoint-2/model.safetensors || true
"$0" sweep root --metric eval_loss --mode min --min-age 0.5s --final --max-shard-size 1.5KB \\
    --export out
"""

PROGRAMS = {
    "python": [sys.executable, "-c", PYTHON],
    "5.4": ["lua5.4", "-e", LUA],
    "jit": ["luajit", "-e", LUA],
    "command": ["bash", "-ec", SHELL, PROGRAM],
}


@pytest.fixture(scope="module")
def locales(tmp_path_factory):
    folder = tmp_path_factory.mktemp("locales")
    commands = [["localedef", "-i", name, "-f", "UTF-8", folder / name] for name in POINTS]
    assert [job.wait() for job in list(map(subprocess.Popen, commands))] == [0, 0]
    return folder


@pytest.mark.parametrize("program", PROGRAMS)
def test_the_output_is_that_of_the_c_locale(locales, program):
    def output(locale):
        folder = Path(locale[:2].ljust(2)).resolve()
        make_trainer_run(folder / "root/theirs", {1: 0.5, 2: 0.25}, {"rate": 0.001})
        environment = {"LC_ALL": locale, "LOCPATH": str(locales)}
        environment["LUA_CPATH"] = f"{BUILD}/bindings/lua/{program}/?.so"
        text = subprocess.check_output(
            PROGRAMS[program], cwd=folder, env=os.environ | environment, encoding="utf-8"
        )
        return text.replace(str(folder), "").split("\n", 1)

    _, expected = output("C.UTF-8")
    assert re.search(r"0\.[27]5", expected)
    for locale, point in POINTS.items():
        assert output(locale) == [point, expected]
