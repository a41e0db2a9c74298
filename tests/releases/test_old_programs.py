"""The examples of 1.0, built with its headers and library, do the same on today's library."""

import json
import os
import subprocess
import sys
from pathlib import Path

import libckpt
import numpy as np
import pytest
from libckpt.numpy import save_file
from survey import survey

CHECKOUT = Path(__file__).resolve().parents[2]
BUILD = Path(os.environ["CKPT_LIBRARY"]).parents[1]
# One rank needs no launcher and no network.
ONE_RANK = {"OMPI_MCA_ess_singleton_isolated": "1", "OMPI_MCA_pml": "ob1", "OMPI_MCA_btl": "self"}
LUA = "-L../../build/bindings/lua/5.4 -l:ckpt.so $(pkg-config --cflags --libs lua5.4)"

# How each is compiled, how it is run, and the run that it makes.
PROGRAMS = {
    "loop": ("cc loop.c", "$PROGRAM", "out"),
    "loop.cpp": ("c++ -std=c++17 loop.cpp", "$PROGRAM", "out"),
    "train": ("cc -O2 train.c mlp.c", "$PROGRAM run", "run"),
    "warm_start": ("cc warm_start.c", "$PROGRAM && $PROGRAM", "embeddings"),
    "mpi": ("mpicc mpi.c", "$PROGRAM run 30 && $PROGRAM run 60", "run"),
    "host": (
        f"cc host.c mlp.c {LUA}",
        "$PROGRAM $EXAMPLES/host.lua run 250 && $PROGRAM $EXAMPLES/host.lua run 500",
        "run",
    ),
    "train.lua": (None, "lua5.4 $EXAMPLES/train.lua run", "run"),
}


def environment_for(build):
    module = f"{build}/bindings/lua/5.4"
    paths = {"LD_LIBRARY_PATH": f"{build}/lib:{module}", "LUA_CPATH": f"{module}/?.so"}
    return os.environ | ONE_RANK | paths


@pytest.mark.parametrize("name", PROGRAMS)
def test_an_example_saves_the_same_values(old, name, tmp_path):
    compiler, command, run = PROGRAMS[name]
    examples, program = old / "doc/examples", tmp_path / "program"
    if compiler:
        headers = " ".join(
            f"-I{old}/{each}" for each in ("include", "bindings/cpp", "bindings/lua")
        )
        line = f"{compiler} {headers} -L{old}/build/lib -Wl,--no-as-needed -lckpt -lm -o {program}"
        subprocess.run(line, shell=True, cwd=examples, check=True)
    for folder, build in {tmp_path / "then": old / "build", tmp_path / "now": BUILD}.items():
        (folder / "pretrained").mkdir(parents=True)
        embedding = np.arange(32 * 8, dtype=np.float32).reshape(32, 8)
        save_file({"transformer.wte.weight": embedding}, folder / "pretrained/model.safetensors")
        variables = environment_for(build) | {"PROGRAM": str(program), "EXAMPLES": str(examples)}
        if compiler:
            assert (
                f"{build}/lib/" in subprocess.check_output(["ldd", program], env=variables).decode()
            )
        subprocess.run(command, shell=True, cwd=folder, env=variables, check=True)
    assert survey(tmp_path / "now" / run) == survey(tmp_path / "then" / run) != {}


def test_its_python_package_runs_on_this_library(old_environment, tmp_path):
    code = """import contents_1_0, libckpt
with libckpt.Run("run", keep_best=1, metric="loss", mode="min") as run:
    for step in 1, 2, 3:
        run.save(step, contents_1_0.state(step), {"loss": step}, wait=False)
    state = contents_1_0.state(0)
    assert run.resume(state).step == state["optimizer"]["step"] == 3"""
    variables = old_environment | {"CKPT_LIBRARY": os.environ["CKPT_LIBRARY"]}
    subprocess.run([sys.executable, "-c", code], cwd=tmp_path, env=variables, check=True)
    assert [each.step for each in libckpt.Run(tmp_path / "run").checkpoints()] == [1, 3]


def test_each_field_that_its_command_prints_is_still_promised(old, tmp_path):
    code = f"""import json, json_survey as s
found = s.survey("{old}/build/bindings/cli/ckpt", s.CALLS_OF_1_0, [])
promised = s.promised()
broken = [key for key in found if not found[key] <= promised.get(key, set())]
print(json.dumps([len(found), broken]))
"""
    paths = {"PYTHONPATH": f"{os.environ['PYTHONPATH']}:{CHECKOUT}/tests/cli"}
    printed = subprocess.check_output(
        [sys.executable, "-c", code], cwd=tmp_path, env=os.environ | paths
    )
    count, broken = json.loads(printed)
    assert count > 200 and broken == []
