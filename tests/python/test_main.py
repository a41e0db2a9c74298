"""`python -m libckpt convert`, beside the `ckpt convert` that it stands in for."""

import json
import os
import subprocess
import sys

import numpy as np
import pytest
from libckpt.numpy import load_file, save_file

PYTHON = [sys.executable, "-m", "libckpt"]
ARRAYS = {"net.w": np.ones(2, np.float32), "net.b": np.zeros(1), "step": np.array(3)}


@pytest.fixture
def convert(tmp_path):
    np.savez(tmp_path / "old.npz", **ARRAYS)
    save_file(ARRAYS, tmp_path / "old.safetensors")
    (tmp_path / "rules.json").write_text('{"skip": ["step"]}')

    def run(words, program=PYTHON):
        command = [*program, "convert", *words.split()]
        paths = os.pathsep.join(map(os.path.abspath, sys.path))
        environment = os.environ | {"PYTHONPATH": paths}
        return subprocess.run(
            command, cwd=tmp_path, env=environment, capture_output=True, text=True
        )

    return run


def test_it_converts_a_foreign_file_under_rules(tmp_path, convert):
    done = convert("old.npz new.safetensors --skip step --rename net=model --dtype f16")
    assert done.returncode == 0
    assert done.stdout.endswith("Converted old.npz to new.safetensors\n")
    found = load_file(tmp_path / "new.safetensors")
    assert {name: array.dtype for name, array in found.items()} == {
        "model.w": np.float16,
        "model.b": np.float16,
    }


@pytest.mark.parametrize(
    ("words", "status"),
    [
        ("old.safetensors new --only m --skip nett --rename net=m --dtype bf16", 0),
        ("old.safetensors new --rules rules.json --max-shard-size 8 --threads 1 --io buffered", 0),
        ("old.safetensors new --exclude vocab* --exclude *.txt", 0),
        ("absent new", 1),
        ("old.safetensors new --only nothing", 1),
        ("old.safetensors", 2),
        ("old.safetensors new --dty f16", 2),
        ("old.safetensors new --dtype f16 --dtype f32", 2),
        ("old.safetensors new --dtype i8", 2),
        ("old.safetensors new --rename net", 2),
        ("old.safetensors new --threads many", 2),
        ("old.safetensors new --io sideways", 2),
    ],
)
def test_its_json_and_exit_status_are_those_of_ckpt(convert, words, status):
    results = []
    for program in (PYTHON, [os.environ["CKPT"]]):
        done = convert(f"{words} --json", program)
        assert done.returncode == status
        results.append(json.loads(done.stdout))
        assert not status or results[-1]["error"].pop("message") in done.stderr
    assert results[0] == results[1]


def test_its_help_has_every_flag_of_ckpt(convert):
    helps = (convert("--help", program).stdout for program in (PYTHON, [os.environ["CKPT"]]))
    ours, theirs = ({w.strip(",") for w in text.split() if w.startswith("--")} for text in helps)
    assert ours == theirs


def test_a_name_cannot_drive_the_terminal(tmp_path, convert):
    np.savez(tmp_path / "odd.npz", **{"a\x1b[2J": np.ones(1), "b\x1b[2J": "text"})
    done = convert("odd.npz new.safetensors")
    assert done.returncode == 0
    assert "b\\x1b[2J" in done.stderr
    assert "\x1b" not in done.stdout + done.stderr
