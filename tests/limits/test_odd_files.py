"""A pipe, socket, device or folder in place of a file: an answer, and never a wait."""

import os
import re
import shutil
import socket
import subprocess
import sys
from pathlib import Path

import pytest
from libckpt.numpy import save_file
from support import BY_LOSS, PROGRAM, ckpt, make_run, make_trainer_run, parse, weights


def make_socket(path):
    # The address of a socket is short, so it is bound here and then moved.
    with socket.socket(socket.AF_UNIX) as bound:
        bound.bind("socket")
    os.rename("socket", path)


KINDS = {
    "pipe": os.mkfifo,
    "socket": make_socket,
    "device": lambda path: os.symlink("/dev/zero", path),
    "folder": os.mkdir,
}
RUN, LAST, THEIRS = "root/run", "root/run/checkpoint-2", "theirs/checkpoint-2"
SWEEP = "sweep root --metric loss --mode min --final --export out"
ON_RUN = [
    f"ls {RUN}",
    f"verify {RUN}",
    f"export {RUN} new",
    f"score {RUN} 2 f1=1",
    f"prune {RUN} --keep-last 1",
    SWEEP,
]
ON_THEIRS = ["ls theirs", "verify theirs", "export theirs new --step 2", "pin theirs 2"]

# The file, the command that cannot do without it, and others that may come across it.
PLACES = [
    ("m.safetensors", "inspect m.safetensors", ["convert out m.safetensors"]),
    ("m.ckptz", "verify m.ckptz", ["average out m.ckptz -o new"]),
    ("shards/model.safetensors.index.json", "inspect shards", ["diff out shards"]),
    ("shards/model-00002-of-00002.safetensors", "verify shards", ["convert shards new"]),
    ("p.json", f"prune {RUN} --policy p.json", []),
    ("r.json", "convert out new --rules r.json", []),
    (f"{LAST}/ckpt.json", f"verify {RUN}", ON_RUN),
    (f"{LAST}/model.safetensors", f"verify {RUN}", ON_RUN),
    (f"{LAST}/config.json", f"verify {RUN}", [f"export {RUN} new --dtype f16", *ON_RUN]),
    (f"{RUN}/.ckpt/policy.json", f"prune {RUN} --keep-last 1", ON_RUN),
    (f"{RUN}/.ckpt/history.jsonl", None, ON_RUN),
    (f"{RUN}/.ckpt/lock", None, ON_RUN),
    (f"{RUN}/.ckpt/work-{'0' * 32}.lock", None, ON_RUN[-2:]),
    ("root/.ckpt/lock", None, [SWEEP]),
    ("root/.ckpt/ledger.json", SWEEP, []),
    (".out.ckpt-lock", None, [f"export {RUN} out"]),
    ("out/.ckpt-export.json", f"export {RUN} out", [SWEEP]),
    ("out/config.json", None, ["convert out new --dtype f16", f"export {RUN} out", SWEEP]),
    (f"{THEIRS}/trainer_state.json", "export theirs new --step 2", ON_THEIRS),
    (f"{THEIRS}/model.safetensors", "export theirs new --step 2", ON_THEIRS),
    (f"{THEIRS}/config.json", None, ON_THEIRS),
    ("theirs/.ckpt/note-checkpoint-2.json", "prune theirs --keep-last 1", ON_THEIRS),
]


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    folder = tmp_path_factory.mktemp("template")
    make_run(folder / RUN, {1: 0.5, 2: 0.4}, **BY_LOSS)
    make_trainer_run(folder / "theirs", {1: 0.5, 2: 0.4})
    ckpt("pin", "theirs", 2, cwd=folder)
    ckpt("export", RUN, "out", cwd=folder)
    (folder / "shards").mkdir()
    (folder / "root/.ckpt").mkdir()
    save_file(weights(1), folder / "shards/model.safetensors", max_shard_size=1)
    return folder


def answer(command):
    result = subprocess.run(
        [PROGRAM, "--json", *command.split()], capture_output=True, text=True, timeout=60
    )
    assert result.returncode in (0, 1, 2), (command, result.stderr)
    assert result.stderr or not result.returncode, command
    return parse(result.stdout)


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize(("name", "needing", "others"), PLACES, ids=[place[0] for place in PLACES])
def test_each_command_answers(template, kind, name, needing, others):
    shutil.copytree(template, ".", dirs_exist_ok=True)
    Path(name).unlink(missing_ok=True)
    KINDS[kind](name)
    if needing:
        said = answer(needing)
        assert "error" in said
        assert Path(name).name in str(said) or re.search("has no weights|holds no", str(said)), said
    for command in others:
        answer(command)
    assert Path(LAST).is_dir() and Path(THEIRS).is_dir()


SAVES = """
import libckpt, numpy, os
state = {"model": {"w": numpy.zeros(1)}}
def staged():
    with run.stage(1, state) as folder:
        os.rename("odd", folder / "odd")
with libckpt.Run("run") as run:
    for save in (
        lambda: run.save(1, state, files=["odd"]),
        lambda: run.save(1, state, files=["odd"], wait=False).result(),
        lambda: run.save(1, state, files=["holder"]),
        staged,
    ):
        try:
            save()
        except libckpt.Error as error:
            print(error)
"""


@pytest.mark.parametrize("kind", ["pipe", "socket", "device"])
def test_a_save_refuses_to_attach_it(kind):
    os.mkdir("holder")
    KINDS[kind]("odd")
    KINDS[kind]("holder/odd")
    said = subprocess.check_output([sys.executable, "-c", SAVES], text=True, timeout=60)
    assert ["odd" in line for line in said.splitlines()] == [True] * 4, said
    assert not list(Path("run").glob("checkpoint-*"))
