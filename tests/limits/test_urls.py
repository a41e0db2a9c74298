"""URLs and home folders, wherever Python and the command take a path."""

import os
import re
from pathlib import Path

import libckpt
import numpy as np
import pytest
from libckpt.numpy import load_file, save_file
from support import BY_LOSS, ckpt, make_run, steps, weights

READS = {
    "Run": libckpt.Run,
    "Checkpoint": libckpt.Checkpoint,
    "load_file": load_file,
    "safe_open": lambda path: libckpt.safe_open(path, "np"),
    "verify": libckpt.verify,
    "restore": lambda path: libckpt.restore(weights(0), path),
    "rules": lambda path: libckpt.restore(weights(0), "run/checkpoint-1", rules=path),
    "diff": lambda path: libckpt.diff(path, path),
    "convert": lambda path: libckpt.convert(path, "copy"),
    "average": lambda path: libckpt.average([path], "copy"),
    "sweep": libckpt.sweep,
    "attach": lambda path: libckpt.Run("run").save(2, {"model": weights(2)}, files=[path]),
    "fallback": lambda path: libckpt.Run("new").resume({"model": weights(0)}, fallback=path),
    "unneeded fallback": lambda path: libckpt.Run("run").resume(
        {"model": weights(0)}, fallback=path
    ),
}
WRITES = {
    "Run.export": lambda path: libckpt.Run("run").export(path, step=1),
    "Checkpoint.export": lambda path: libckpt.Checkpoint("run/checkpoint-1").export(path),
    "convert to": lambda path: libckpt.convert("run/checkpoint-1", path),
    "average to": lambda path: libckpt.average(["run/checkpoint-1"], path),
    "sweep to": lambda path: libckpt.sweep(".", export=path, final=True, **BY_LOSS),
    "export_best": lambda path: libckpt.Run("run", export_best=path, **BY_LOSS).prune(),
    "save_file": lambda path: save_file(weights(1), path),
}
LOCAL_ONLY = ["rules", "sweep", "attach", "sweep to", "export_best"]
LOCAL_COMMANDS = [
    "prune run --policy {}",
    "prune run --metric loss --mode min --export-best {}",
    "sweep {}",
    "sweep . --metric loss --mode min --export {}",
    "convert run/checkpoint-1 copy --rules {}",
]
COMMANDS = [
    *LOCAL_COMMANDS,
    "inspect {}",
    "verify {}",
    "verify {} --prefix model_",
    "diff {} run/checkpoint-1",
    "ls {}",
    "prune {} --keep-last 1",
    "export {} copy",
    "export run {} --step 1",
    "convert {} copy",
    "convert run/checkpoint-1 {}",
    "average {} --last 1 -o copy",
    "average run --last 1 -o {}",
    "pin {} 1",
    "score {} 1 loss=1",
]


@pytest.fixture(autouse=True)
def home(in_an_empty_folder, tmp_path_factory, monkeypatch):
    make_run("run", {1: 0.5})
    folder = tmp_path_factory.mktemp("home")
    monkeypatch.setenv("HOME", str(folder))
    # Should a refusal ever fail, the request goes nowhere.
    monkeypatch.setenv("AWS_ENDPOINT_URL", "http://127.0.0.1:1")
    monkeypatch.setenv("AWS_EC2_METADATA_DISABLED", "true")
    monkeypatch.delenv("AWS_ENDPOINT_URL_S3", raising=False)
    return folder


@pytest.fixture
def bucket(tmp_path_factory):
    return tmp_path_factory.mktemp("bucket")


@pytest.mark.parametrize("name", READS | WRITES)
def test_python_refuses_what_pathlib_makes_of_a_url(name):
    with pytest.raises(ValueError, match="URL"):
        (READS | WRITES)[name](Path("s3://b/r"))
    assert os.listdir() == ["run"]


@pytest.mark.parametrize("name", LOCAL_ONLY)
def test_python_refuses_a_url_where_it_needs_a_local_path(name, bucket):
    with pytest.raises(ValueError, match="is a URL"):
        (READS | WRITES)[name](f"file://{bucket}/r")
    assert os.listdir() == ["run"] and not os.listdir(bucket)


@pytest.mark.parametrize("name", [name for name in WRITES if name not in LOCAL_ONLY])
def test_python_writes_to_a_url(name, bucket):
    WRITES[name](f"file://{bucket}/out")
    assert load_file(bucket / "out")["h.0.weight"][0, 0] == 1
    assert os.listdir() == ["run"]


@pytest.mark.parametrize("command", COMMANDS)
@pytest.mark.parametrize(
    ("path", "words"), [("s3:/b/r", "URL"), ("nosuch://b/r", "URL|no store"), ("~/r", "full path")]
)
def test_the_command_refuses_a_bad_url_and_a_tilde(command, path, words):
    assert re.search(words, ckpt(*command.format(path).split(), status=2).stderr)
    assert os.listdir() == ["run"]


@pytest.mark.parametrize("command", LOCAL_COMMANDS)
def test_the_command_refuses_a_url_where_it_needs_a_local_path(command, bucket):
    assert "is a URL" in ckpt(*command.format(f"file://{bucket}/r").split(), status=2).stderr
    assert os.listdir() == ["run"] and not os.listdir(bucket)


@pytest.mark.parametrize("name", WRITES)
def test_python_writes_into_the_home_folder(name, home):
    result = WRITES[name]("~/out")
    assert load_file(home / "out")["h.0.weight"][0, 0] == 1
    assert not isinstance(result, Path) or result == home / "out"
    assert not os.path.exists("~")


def test_python_reads_from_the_home_folder(home, monkeypatch):
    np.savez(home / "base.npz", **weights(3))
    (home / "notes").write_text("mine")
    state = {"model": weights(0)}
    with libckpt.Run(Path("~/out")) as run:
        assert run.resume(state, fallback="~/base.npz").path == home / "base.npz"
        saved = run.save(1, state, files={"~/notes": "~/notes", "~/more": b"bytes"})
    assert saved.file("~/notes") == home / "out/checkpoint-1/~/notes"
    assert saved.file("~/more").read_bytes() == b"bytes"
    monkeypatch.setenv("CKPT_DIR", "~/out")
    assert libckpt.Run.from_env().latest() == saved
    assert os.listdir() == ["run"]


@pytest.mark.parametrize("path", ["~/out", "s3://b/out"])
def test_what_was_left_in_the_literal_folder_stops_a_fresh_start(path, home):
    make_run(f"./{path}", {7: 0.5})
    np.savez(f"./{path}/base.npz", **weights(3))
    literal = f"{os.getcwd()}/{path}"
    for opens, suffix in ((libckpt.Run, ""), (READS["restore"], "/base.npz")):
        with pytest.raises(ValueError, match="which exists") as raised:
            opens(path + suffix)
        assert literal + suffix in str(raised.value)
    assert libckpt.Run(literal).latest().step == 7 and not os.listdir(home)

    state = {"model": weights(0)}
    libckpt.Run("new").resume(state, fallback=f"./{path}/base.npz")
    assert state["model"]["h.0.weight"][0, 0] == 3
    assert libckpt.verify(libckpt.Run(literal).export(f"./{path}-best", step=7))


@pytest.mark.parametrize("name", ["~tmp", "a:b"])
def test_a_tilde_or_a_colon_may_be_part_of_a_name(name):
    save_file(weights(1), f"{name}.safetensors")
    np.savez(f"{name}.npz", **weights(1))
    assert libckpt.diff(f"{name}.safetensors", f"{name}.npz") == []
    make_run(name, {1: 0.5})
    assert steps(Path(name)) == [1]
    assert libckpt.verify(libckpt.Run(name).export(f"{name}-best", step=1) / "model.safetensors")
