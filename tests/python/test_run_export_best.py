"""The export that a run keeps of its best checkpoint. Its rules are tested in C."""

import shutil
from pathlib import Path

import libckpt
import libckpt.numpy
import pytest
from libckpt import Run
from run_support import at, steps, write_trainer_run

BY_LOSS = {"metric": "loss", "mode": "min"}


@pytest.fixture(autouse=True)
def in_a_folder_of_its_own(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def step_in(folder):
    return libckpt.numpy.load_file(folder)["w"][0]


def test_it_follows_every_way_to_save_and_score_without_a_warning(caplog):
    with Run("out", keep_last=3, export_best="best/", **BY_LOSS) as run:
        assert f"export_best={str(Path('best').absolute())!r}" in repr(run)
        run.save(1, at(1), {"loss": 9})
        Path("best/README.md").write_text("mine")
        with run.stage(2, at(2), {"loss": 8}):
            assert step_in("best") == 1
        assert step_in("best") == 2
        run.save(3, at(3), {"loss": 7}, wait=False).result()
        assert step_in("best") == 3
        run.save(4, at(4))
        run.evaluate(lambda checkpoint: 6)
        assert step_in("best") == 4
        run.score(3, loss=5)
        assert step_in("best") == 3
        fifth = run.save(5, at(5))
        job = run.save(6, at(6), wait=False)
    fifth.score(loss=4)
    assert step_in("best") == 5
    job.result().score(loss=3)
    assert step_in("best") == 6
    assert Path("best/README.md").read_text() == "mine"
    assert not caplog.records


def test_a_folder_that_is_taken_meanwhile_fails_no_save(caplog):
    run = Run("out", keep_last=1, export_best="best", **BY_LOSS)
    Path("best").write_text("mine")
    for step in 1, 2, 3:
        assert run.save(step, at(step), {"loss": step}, wait=False).result().step == step
    assert len(caplog.records) == 1
    assert "is not a folder" in caplog.text
    assert steps(run) == [1, 3]


def test_a_prune_exports_from_another_tools_checkpoints(tmp_path, caplog):
    write_trainer_run(tmp_path / "out", [3, 1, 2])
    for _ in range(2):
        run = Run("out", keep_last=1, metric="eval_loss", mode="min", export_best="out/best")
        run.prune()
        assert (step_in("out/best"), steps(run)) == (20, [30])
    assert not caplog.records


def test_the_home_folder_and_the_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path / "home"))
    Run("out", export_best=Path("~/best"), **BY_LOSS).save(1, at(1), {"loss": 1})
    assert step_in("home/best") == 1
    shutil.rmtree("home")
    monkeypatch.setenv("CKPT_EXPORT_BEST", "served")
    Run.from_env(path="out", export_best="~/best").prune()
    assert step_in("served") == 1
    assert not Path("home").exists()


@pytest.mark.parametrize(
    ("options", "words"),
    [
        ({"export_best": "best"}, "no metric"),
        ({"export_best": "s3://bucket/best", **BY_LOSS}, "s3://bucket/best"),
        ({"export_best": "out", **BY_LOSS}, "holds the run"),
    ],
)
def test_mistakes_fail_at_once(options, words):
    with pytest.raises(ValueError, match=f"export_best: .*{words}"):
        Run("out", **options)


def test_the_roles_choose_the_item(caplog):
    state = {"model": at(1)["model"], "ema": at(2)["model"]}
    Run("out", export_best="best", weights=["ema"], **BY_LOSS).save(1, state, {"loss": 1})
    assert step_in("best") == 2 and not caplog.text

    state = {"net": state["model"], "ema": state["ema"]}
    Run("other", export_best="none", **BY_LOSS).save(1, state, {"loss": 1})
    assert "by making it the only one that is weights" in caplog.text
