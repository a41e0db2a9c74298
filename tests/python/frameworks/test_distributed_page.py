"""The examples of doc/guides/distributed.md are true, on real ranks."""

import json
import os
import re
import shutil
import subprocess

import libckpt
import libckpt.torch
import torch
from manual import ROOT, blocks, program
from ranks import launch

PAGE = ROOT / "doc/guides/distributed.md"


def run_code(folder, code):
    os.chdir(folder)
    names = {}
    exec(compile(code, PAGE, "exec"), names)
    return names["found"] and names["found"].step, names["data"]["position"]


def test_the_examples_run_on_two_ranks(tmp_path):
    assert launch(2, run_code, tmp_path, program(PAGE, "python")) == [(None, 80)] * 2
    assert libckpt.Run(tmp_path / "out").latest().ranks == 2
    assert libckpt.Run(tmp_path / "notes").latest().ranks == 1


def test_the_loop_resumes_exactly_and_at_another_size(tmp_path):
    _, loop = next(blocks(PAGE, "python"))
    exported = tmp_path / "release/model.safetensors"
    launch(2, run_code, tmp_path, loop)
    undisturbed = libckpt.torch.load_file(exported)

    shutil.rmtree(tmp_path / "out/checkpoint-20")
    shutil.rmtree(exported.parent)
    assert launch(2, run_code, tmp_path, loop) == [(10, 80)] * 2
    torch.testing.assert_close(libckpt.torch.load_file(exported), undisturbed, rtol=0, atol=0)

    assert launch(3, run_code, tmp_path, loop) == [(20, 80), (20, 80), (20, 0)]


def test_the_command_counts_the_ranks_and_shows_a_per_rank_item_once(tmp_path):
    def ckpt(*arguments):
        return subprocess.check_output([os.environ["CKPT"], *arguments], cwd=tmp_path, text=True)

    launch(3, run_code, tmp_path, next(blocks(PAGE, "python"))[1])
    listed = json.loads(ckpt("ls", "out", "--json"))["checkpoints"]
    assert [each["ranks"] for each in listed] == [3, 3]
    text = ckpt("inspect", "out/checkpoint-20")
    shown = ["data.rank-00000", "model", "optimizer", "rng.rank-00000"]
    assert sorted(re.findall(r"^== (\S+)", text, re.MULTILINE)) == shown
    assert "Ranks    3" in text and "4 per-rank items of the other ranks" in text
    assert len(json.loads(ckpt("inspect", "out/checkpoint-20", "--json"))["items"]) == 8
