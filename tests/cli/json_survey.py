"""Finds the path and the types of each field that a ckpt program prints with --json."""

import collections
import json
import math
import shlex
import shutil
import subprocess
from pathlib import Path

import libckpt
import numpy as np
import safetensors.numpy
from libckpt.numpy import save_file
from support import BY_LOSS, flip_last_bit, floats, make_run, make_trainer_run

LIST = Path(__file__).with_name("public_fields.txt")

TYPES = {
    type(None): "null",
    bool: "boolean",
    int: "integer",
    float: "number",
    str: "string",
    list: "list",
    dict: "object",
}
# Their keys are the user's.
MAPS = ("metrics", "metadata", "recorded")

RULES = "--keep-last 1 --keep-best 1 --keep-every 2 --keep-hours 0.5 --keep-training 1"
SWEEP = "--metric loss --mode min --final"

# The calls that change their data come after those that read it.
CALLS_OF_1_0 = [
    "--version",
    "--help",
    "inspect before.safetensors",
    "inspect after.ckptz",
    "inspect trials/odd/checkpoint-1",
    "inspect trials/odd/checkpoint-2",
    "inspect trials/odd/checkpoint-3",
    "inspect trials/trainer/checkpoint-100",
    "inspect renamed",
    "verify trials/odd",
    "verify absent",
    "diff before.safetensors after.ckptz",
    "diff after.ckptz before.safetensors",
    *(
        f"{command} {run}"
        for command in ("ls", "prune --dry-run")
        for run in ("trials/odd", "trials/ruled", "trials/trainer")
    ),
    f"prune trials/ruled --dry-run {RULES}",
    f"sweep trials {SWEEP} --export winner",
    f"sweep unscored {SWEEP}",
    f"sweep infinite {SWEEP}",
    "export run exported --step 1",
    "export run exported --step 2",
    "convert before.safetensors converted.safetensors --dtype f16 --skip h.gone --skip absent",
    "average before.safetensors before.safetensors --weights 0.5,1.5 -o mean.safetensors",
    "average run --last 2 -o mean",
    *(f"{command} run {step}" for command in ("pin", "unpin") for step in (1, 2)),
    "score run 1 bleu=0.5 perplexity=inf",
]
CALLS_OF_1_1 = [
    "ls budget",
    "prune budget",
    "push run {store}",
    "pull {store} pulled",
]


def make_files():
    before = {"h.same": floats(1, 2), "h.changed": floats(1, 2), "h.gone": floats(1, 2)}
    after = before | {"h.changed": floats(1.5, 2), "h.huge": floats(math.inf, 2)}
    del after["h.gone"]
    save_file(before | {"h.huge": floats(0, 2)}, "before.safetensors", {"about": "it"})
    save_file(after, "after.ckptz")


def make_trials():
    with libckpt.Run("trials/odd") as run:
        for step, loss in {1: 0.5, 2: math.nan, 3: 0.25, 4: 0.75}.items():
            model = {"h.weight": np.zeros(2, np.float32)}
            files, metadata = {"config.json": b"{}"}, {"about": "it"}
            run.save(step, {"model": model}, {"loss": loss}, files, metadata=metadata)
    flip_last_bit(Path("trials/odd/checkpoint-3/ckpt.json"))
    also = [{"metric": "bleu", "mode": "max", "keep_best": 1}]
    rules = {"keep_last": 9, "keep_best": 1, "keep_every": 2, "keep_training": 9}
    make_run("trials/ruled", {1: 0.125}, also=also, keep_hours=0.5, **rules, **BY_LOSS)
    make_trainer_run(Path("trials/trainer"), {100: 0.5}, {"rate": 0.5})
    make_run("unscored/only", {1: None})
    make_run("infinite/only", {1: -math.inf})


def make_data():
    """In the current folder."""
    make_files()
    make_trials()
    make_run("run", {1: 0.5, 2: math.inf})
    make_run("budget", {1: 0.5}, max_bytes="1GB")
    shutil.copytree("trials/trainer/checkpoint-100", "renamed")
    Path("renamed/trainer_state.json").write_text("{")
    safetensors.numpy.save_file({"w": floats(0, 1)}, "renamed/model.safetensors")


def walk(value, path):
    yield path, TYPES[type(value)]
    if isinstance(value, list):
        for each in value:
            yield from walk(each, f"{path}[]")
    elif isinstance(value, dict) and not path.endswith(".parameters"):
        for key, each in value.items():
            yield from walk(each, f"{path}.{'*' if path.endswith(MAPS) else key}")


def survey(program, calls, commands):
    """The types by command and path. Each of `commands` also fails once, for lack of operands."""
    make_data()
    found = collections.defaultdict(set)
    for call in [*calls, *commands]:
        words = shlex.split(call.format(store=shlex.quote(f"file://{Path.cwd()}/store")))
        printed = subprocess.run([program, *words, "--json"], stdout=subprocess.PIPE, timeout=60)
        assert printed.returncode in ((2,) if call in commands else (0, 1)), call
        for path, kind in walk(json.loads(printed.stdout), ""):
            if path:
                found[words[0], path].add(kind)
    # A float that is whole is printed without a point.
    return {
        key: kinds - {"integer"} if "number" in kinds else kinds for key, kinds in found.items()
    }


def lines_of(fields):
    return [f"{' '.join(key)} {'|'.join(sorted(kinds))}" for key, kinds in sorted(fields.items())]


def promised():
    rows = map(str.split, LIST.read_text().splitlines())
    return {(command, path): set(kinds.split("|")) for command, path, kinds in rows}
