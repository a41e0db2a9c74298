"""Runs that other tools wrote: Trainer's, and plain numbered folders."""

import libckpt
import pytest
from libckpt.numpy import load_file
from run_support import at, steps, visible, write_trainer_run


@pytest.fixture
def folder(tmp_path):
    return write_trainer_run(tmp_path / "trainer", [0.9, 0.2, 0.5, 0.7])


def test_trainer_checkpoints_are_listed_with_their_own_scores(folder):
    (folder / "checkpoint-40/trainer_state.json").write_text('{"global_st')
    listed = libckpt.Run(folder).checkpoints()
    assert [each.metrics["eval_loss"] for each in listed] == [0.9, 0.2, 0.5]
    assert {each.layout for each in listed} == {"trainer"}
    assert libckpt.Checkpoint(folder / "checkpoint-20").load("model")["w"][0] == 20


def test_a_mode_alone_ranks_by_trainers_best_metric(folder):
    assert libckpt.Run(folder, mode="min").best().step == 20
    assert libckpt.Run(folder, metric="eval_loss", mode="max").best().step == 10


def test_pins_and_scores_steer_a_prune_from_outside_the_checkpoints(folder):
    run, before = libckpt.Run(folder), visible(folder / "checkpoint-10")
    run.pin(10)
    run.score(30, bleu=31.2)
    run.prune(keep_best=1, metric="bleu", mode="max")
    assert steps(run) == [10, 30, 40]
    assert sorted(path.name for path in (folder / "checkpoint-10").iterdir()) == before


def test_export_leaves_out_training_state_and_what_is_excluded(folder, tmp_path):
    run = libckpt.Run(folder, mode="min")
    whole = run.export(tmp_path / "whole")
    assert load_file(whole)["w"][0] == 20
    assert visible(whole) == ["config.json", "model.safetensors", "vocab.json"]
    run.export(tmp_path / "a", exclude="vocab*")
    run.best().export(tmp_path / "b", exclude=["absent", "vocab.json"])
    libckpt.convert(whole, tmp_path / "c", exclude="vocab*")
    libckpt.average(run.last(2), tmp_path / "d", exclude="vocab*")
    for name in "abcd":
        assert visible(tmp_path / name) == ["config.json", "model.safetensors"], name


def test_a_trainer_run_is_unverified_until_it_is_plainly_damaged(folder):
    assert libckpt.verify(folder) is False
    weights = folder / "checkpoint-20/model.safetensors"
    weights.write_bytes(weights.read_bytes()[:-1])
    with pytest.raises(libckpt.Error, match="checkpoint-20") as caught:
        libckpt.verify(folder)
    assert caught.value.status == "damaged"


def test_an_empty_prefix_takes_bare_numbers(tmp_path):
    for name in ("0", "25", "50"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "_METADATA").write_text(name)
    run = libckpt.Run(tmp_path, prefix="")
    assert "prefix=''" in repr(run) and steps(run) == [0, 25, 50]
    run.prune(keep_last=2)
    assert visible(tmp_path) == ["25", "50"]


def test_a_prefix_takes_numbered_folders_by_step(tmp_path):
    for name in ("model_900", "model_1200", "model_final"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "weights.bin").write_text(name)
    run = libckpt.Run(tmp_path, prefix="model_")
    assert "prefix='model_'" in repr(run)
    assert (steps(run), run.latest().layout) == ([900, 1200], "plain")
    run.prune(keep_last=1)
    assert visible(tmp_path) == ["model_1200", "model_final"]
    assert libckpt.Run(tmp_path / "ours").save(1, at(1)).layout == "libckpt"
