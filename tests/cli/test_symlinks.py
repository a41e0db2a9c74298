"""What the symlinks of a checkpoint that stays lead to, stays."""

import pytest
from support import ckpt, make_run, make_trainer_run, report, steps

WEIGHTS = "model.safetensors"


def link(path, target):
    path.unlink(missing_ok=True)
    path.symlink_to(target)


def test_prune_keeps_a_chain_and_what_that_needs(tmp_path):
    run = make_trainer_run(tmp_path / "run")
    link(run / "checkpoint-500" / WEIGHTS, f"../checkpoint-400/{WEIGHTS}")
    link(run / "checkpoint-400" / WEIGHTS, run / "checkpoint-200" / WEIGHTS)
    link(run / "checkpoint-200/config.json", "../checkpoint-100/config.json")
    link(tmp_path / "alias", run)
    assert "links to it" in ckpt("prune", tmp_path / "alias", "--keep-last", 1).stdout
    assert steps(run) == [100, 200, 400, 500]
    assert (run / "checkpoint-500" / WEIGHTS).exists()


def test_symlinks_that_go_or_lead_nowhere_keep_nothing(tmp_path):
    run = make_trainer_run(tmp_path / "run")
    link(run / "checkpoint-400" / WEIGHTS, f"../checkpoint-300/{WEIGHTS}")
    for name, target in {"up": "..", "root": "/", "loop": "loop", "lost": "no/such"}.items():
        link(run / "checkpoint-500" / name, target)
    ckpt("prune", run, "--keep-last", 1)
    assert steps(run) == [500]


@pytest.mark.parametrize("rule", ["--keep-last", "--keep-training"])
def test_libckpt_checkpoint_keeps_its_target_whole(rule, tmp_path):
    run = make_run(tmp_path / "run")
    (name,) = [path.name for path in run.glob("checkpoint-500/optimizer*.safetensors")]
    (run / "checkpoint-500" / name).rename(run / "checkpoint-100" / name)
    link(run / "checkpoint-500" / name, f"../checkpoint-100/{name}")
    ckpt("prune", run, rule, 1)
    ckpt("verify", run / "checkpoint-500")


@pytest.mark.parametrize("holder", ["run-0", "run-3", "."], ids=["winner", "live", "root"])
def test_sweep_keeps_a_target_in_another_run(holder, tmp_path):
    for loss, name in enumerate(["run-0", "run-1", "run-2", "run-3", "."]):
        make_trainer_run(tmp_path / name, {1: loss})
    link(tmp_path / holder / "checkpoint-1" / WEIGHTS, tmp_path / "run-1/checkpoint-1" / WEIGHTS)
    flags = ["--mode", "min", "--keep-best", 1, "--min-age", 0, "--skip-last", 1]
    planned = report("sweep", tmp_path, *flags, "--dry-run")
    assert report("sweep", tmp_path, *flags) == planned | {"dry_run": False}
    assert (steps(tmp_path / "run-1"), steps(tmp_path / "run-2")) == ([1], [])
