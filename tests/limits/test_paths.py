"""Paths as people give them, for files, runs, exports and sweeps."""

import os
from pathlib import Path

import libckpt
import pytest
from libckpt.numpy import load_file, save_file
from support import BY_LOSS, ckpt, make_run, make_trainer_run, report, steps, weights

NAMES = ["my run (2) ", "mod\u00e8le-\u5b66\u7fd2", "lr=[1e-3]*?{a,b}", '100%s %n "it\'s" \\']
FORMS = ["{}/", "{}//", "./{}/.", "side/../{}", "{}/../{}/", "link/../../{}"]
LOSSES = {1: 0.5, 2: 0.3, 3: 0.4}
CASES = [(name, "{}") for name in NAMES] + [("plain", form) for form in FORMS]


def value(path):
    return load_file(path)["h.0.weight"][0, 0]


@pytest.fixture(params=CASES, ids=lambda case: case[1].format(case[0], case[0]))
def spelled(request):
    """Gives a new folder, and the way in which a user spells its path."""
    name, form = request.param
    os.makedirs("side/deep")
    os.symlink("side/deep", "link")

    def make(suffix=""):
        os.mkdir(name + suffix)
        return Path(name + suffix), form.format(name + suffix, name + suffix)

    return make


def test_files(spelled):
    folder, path = spelled()
    save_file(weights(1), path)
    assert value(folder / "model.safetensors") == value(path) == 1
    file = f"{path}/{folder.name}.safetensors"
    save_file(weights(2), file, max_shard_size=1)
    assert value(file) == 2 and report("verify", file)["result"] == "ok"
    save_file(weights(3), file)
    assert sorted(os.listdir(folder)) == sorted(["model.safetensors", Path(file).name])


def test_runs_and_exports(spelled):
    (run, run_path), (out, out_path), (extra, extra_path) = spelled(), spelled("o"), spelled("x")
    (extra / extra.name).write_text("attached")
    make_run(run_path, LOSSES, **BY_LOSS)
    with libckpt.Run(run_path) as opened:
        state = {"model": weights(4), "optimizer": weights(0)}
        opened.save(4, state, metrics={"loss": 1}, files=[{extra.name: extra_path}])
    ckpt("prune", run_path, "--keep-last", 1, "--keep-best", 1)
    assert steps(run) == [2, 4] and report("verify", run_path)["result"] == "ok"
    for checkpoint in ("checkpoint-2/", "checkpoint-2/."):
        assert report("inspect", f"{run_path}/{checkpoint}")["step"] == 2
    ckpt("export", run_path, out_path)
    assert value(out) == 2
    ckpt("export", run_path, out_path, "--step", 4)
    ckpt("convert", out_path, out_path, "--dtype", "f16")
    assert value(out) == 4 and (out / extra.name / extra.name).read_text() == "attached"
    ckpt("convert", out_path, "copy")
    ckpt("export", run_path, out_path)
    ckpt("convert", out_path, "copy")
    assert Path("copy/config.json").exists()


def test_sweeps(spelled):
    (root, root_path), (out, out_path) = spelled(), spelled("o")
    ours = make_run(root / root.name, LOSSES)
    theirs = make_trainer_run(root / f"{root.name}2", {1: 0.5})
    flags = ["--metric", "loss", "--mode", "min", "--final", "--keep-best", 1, "--export", out_path]
    for exported in ("written", "unchanged"):
        board = report("sweep", root_path, *flags)
        assert [trial["name"] for trial in board["trials"]] == [ours.name, theirs.name]
        assert board["exported"] == exported
    assert (steps(ours), steps(theirs), value(out)) == ([2], [], 2)


@pytest.mark.parametrize(("inside", "path"), [(".", "."), ("checkpoint-3", "..")])
def test_from_inside_a_run(inside, path):
    for make, metric in ((make_run, "loss"), (make_trainer_run, "eval_loss")):
        run = make(Path(metric), LOSSES)
        ranking = ["--metric", metric, "--mode", "min"]
        ckpt("prune", path, "--keep-best", 1, *ranking, cwd=run / inside)
        ckpt("export", path, f"{path}/../out", *ranking, cwd=run / inside)
        assert steps(run) == [2, 3] and value("out") == 2
        assert "Step" in ckpt("inspect", ".", cwd=run / "checkpoint-3").stdout.title()


def test_a_name_that_is_not_utf8():
    name = os.fsdecode(b"caf\xe9")
    run, odd = (make_run(Path(name, own), LOSSES) for own in ("run", name))
    flags = ["--metric", "loss", "--mode", "min", "--final", "--export", name + "-best"]
    assert "must be UTF-8" in ckpt("sweep", name, *flags, status=1).stderr
    assert (steps(run), steps(odd), value(name + "-best")) == ([2], [1, 2, 3], 2)
