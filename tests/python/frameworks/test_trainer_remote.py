"""libckpt's Trainer with a store: relaunched on an empty disk, alone and on two ranks."""

import logging
import os
import shutil
import signal
from pathlib import Path

import libckpt
import pytest
import torch.distributed as dist
import transformers
from libckpt.transformers import RetentionCallback
from ranks import KILLED, launch
from store_support import PATIENCE, Gate, Unreliable, flip_in_store, refuse, refuse_tensors
from trainer_support import (
    BY_ERROR,
    ERRORS,
    LOAD_BEST,
    At,
    Steps,
    assert_same,
    flip,
    gpt2,
    lora,
    model_in,
    steps,
    trained,
    trainer,
    warnings,
)

pytestmark = pytest.mark.filterwarnings("ignore")


@pytest.fixture
def url(tmp_path):
    return f"file://{tmp_path}/store"


@pytest.fixture(scope="module")
def whole(tmp_path_factory):
    """The folder of an undisturbed training."""
    trained(folder := tmp_path_factory.mktemp("whole"), BY_ERROR)
    return folder


def stored(url):
    return [each.step for each in libckpt.Run(url).checkpoints()]


def stop_at(step):
    return At("on_step_end", step, lambda control: setattr(control, "should_training_stop", True))


def relaunch(folder, url, settings=BY_ERROR, resume=True, **keywords):
    log = Steps()
    made = trained(folder, settings, remote=url, resume=resume, callbacks=[log], **keywords)
    return made.model, log.made


def die_after_step_6(folder, url):
    def die(_):
        made._ckpt_training._run.wait()
        os.kill(os.getpid(), signal.SIGKILL)

    made = trainer(folder, LOAD_BEST, remote=url, callbacks=[At("on_step_end", 7, die)])
    made.train(resume_from_checkpoint=True)


def test_a_relaunch_on_an_empty_disk_resumes_and_loads_the_best(tmp_path, url, whole, monkeypatch):
    assert launch(1, die_after_step_6, tmp_path / "a", url) == [KILLED]
    monkeypatch.setenv("CKPT_REMOTE", url)
    monkeypatch.setenv("CKPT_KEEP_LOCAL", "1")
    model, made = relaunch(tmp_path / "b", None, LOAD_BEST | {"save_total_limit": 1})
    assert (made, stored(url)) == ([7, 8], [4, 8])
    assert_same(model, model_in(whole / "checkpoint-4"))
    assert_same(model_in(tmp_path / "b/checkpoint-8"), model_in(whole / "checkpoint-8"))


def test_keep_local_frees_the_disk_and_an_adapters_best_comes_back(tmp_path, url):
    expected = trained(tmp_path / "whole", LOAD_BEST, model=lora).model
    model, _ = relaunch(tmp_path / "a", url, LOAD_BEST, model=lora, keep_local=1)
    assert_same(model, expected)
    assert (stored(url), steps(tmp_path / "a")) == ([2, 4, 6, 8], [4, 8])


def test_damage_in_either_tier_is_passed_over(tmp_path, url, whole, caplog):
    trained(tmp_path / "a", BY_ERROR, remote=url, callbacks=[stop_at(4)])
    flip(tmp_path / "a/checkpoint-4/optimizer.pt")
    assert relaunch(tmp_path / "a", url)[1] == [5, 6, 7, 8]  # From the store's copy.
    flip_in_store(f"{libckpt.Run(url).latest().path}/optimizer.pt")
    caplog.clear()
    model, made = relaunch(tmp_path / "b", url)
    assert made == [7, 8] and "optimizer.pt" in warnings(caplog)[0]
    assert_same(model, model_in(whole / "checkpoint-8"))
    assert libckpt.verify(url)


def test_a_machine_that_comes_back_goes_on_from_what_another_has_saved(tmp_path, unreliable, whole):
    def cut_off(_):
        made._ckpt_training._run.wait()
        Unreliable.hook = refuse

    callbacks = [At("on_step_end", 3, cut_off), stop_at(6)]
    made = trainer(tmp_path / "a", BY_ERROR, remote=unreliable, callbacks=callbacks)
    with pytest.raises(PermissionError):
        made.train()
    assert steps(tmp_path / "a") == [2, 4, 6]
    Unreliable.hook = None
    trained(tmp_path / "b", BY_ERROR, remote=unreliable, resume=True, callbacks=[stop_at(4)])
    model, made_steps = relaunch(tmp_path / "a", unreliable)
    assert (made_steps, stored(unreliable)) == ([5, 6, 7, 8], [2, 4, 6, 8])
    assert_same(model, model_in(whole / "checkpoint-8"))


def test_a_store_with_only_damage_is_no_fresh_start(tmp_path, url):
    trained(tmp_path / "a", remote=url, callbacks=[stop_at(2)])
    flip_in_store(f"{libckpt.Run(url).latest().path}/optimizer.pt")
    for _ in range(2):
        with pytest.raises(ValueError, match="can be resumed"):
            relaunch(tmp_path / "b", url)


def test_a_named_checkpoint_comes_from_the_store(tmp_path, url, whole):
    trained(tmp_path / "a", BY_ERROR, remote=url, callbacks=[stop_at(6)])
    model, made = relaunch(tmp_path / "b", None, resume=f"{url}/checkpoint-4")
    assert made == [5, 6, 7, 8]
    assert_same(model, model_in(whole / "checkpoint-8"))
    assert relaunch(tmp_path / "c", url, resume=str(tmp_path / "c/checkpoint-6"))[1] == [7, 8]


@pytest.fixture
def their_log(caplog, monkeypatch):
    monkeypatch.setattr(logging.getLogger("transformers"), "propagate", True)
    return caplog


def best_of(made):
    return made.state.best_global_step, made.state.best_metric


@pytest.mark.parametrize("source", ["store", "moved folder"])
def test_the_best_is_found_beside_a_named_checkpoint(tmp_path, url, whole, their_log, source):
    trained(tmp_path / "a", LOAD_BEST, remote=url)
    (tmp_path / "a").rename(tmp_path / "moved")
    root = url if source == "store" else tmp_path / "moved"
    for resume in (f"{root}/checkpoint-6", True):  # The second starts from what the first saved.
        made = trained(tmp_path / "b", LOAD_BEST, resume=resume)
        assert_same(made.model, model_in(whole / "checkpoint-4"))
        assert best_of(made) == (4, ERRORS[4]) and os.path.isdir(made.state.best_model_checkpoint)
    assert "best checkpoint" not in their_log.text


def test_a_best_that_its_own_run_has_pruned_meanwhile_gives_way(tmp_path, url, whole, caplog):
    trained(tmp_path / "a", remote=url, settings=LOAD_BEST)
    prune = At("on_save", 8, lambda _: libckpt.Run(url, keep_last=1).prune())
    made = trained(tmp_path / "b", LOAD_BEST, resume=f"{url}/checkpoint-6", callbacks=[prune])
    assert_same(made.model, model_in(whole / "checkpoint-8"))
    assert best_of(made) == (8, ERRORS[8]) and "loading the next best" in warnings(caplog)[-1]


def test_a_best_that_is_only_in_the_store_is_not_said_to_be_gone(tmp_path, url, their_log):
    trained(tmp_path / "a", LOAD_BEST, remote=url, callbacks=[stop_at(6)])
    shutil.rmtree(tmp_path / "a")
    made = trained(tmp_path / "a", LOAD_BEST, remote=url, resume=True)
    assert best_of(made) == (4, ERRORS[4]) and "best checkpoint" not in their_log.text


@pytest.mark.parametrize("has_store", [True, False])
def test_a_lost_best_gives_way_to_the_best_that_is_left(tmp_path, url, caplog, has_store):
    trained(tmp_path / "a", BY_ERROR, callbacks=[stop_at(6)])
    shutil.rmtree(tmp_path / "a/checkpoint-4")
    if has_store:
        libckpt.Run(tmp_path / "a", remote=url).push()
        shutil.rmtree(tmp_path / "a")
    seen, remote = [], url if has_store else None
    look = At("on_step_end", 7, lambda _: seen.append(best_of(made)))
    made = trainer(tmp_path / "a", BY_ERROR, remote=remote, callbacks=[look])
    made.train(resume_from_checkpoint=True)
    assert [*seen, best_of(made)] == [(6, ERRORS[6]), (8, ERRORS[8])]
    (warning,) = warnings(caplog)
    assert warning.endswith(f"checkpoint-4, is gone; the best is now {tmp_path}/a/checkpoint-6")


def test_later_checkpoints_in_the_store_need_a_rewind(tmp_path, url):
    trained(tmp_path / "a", BY_ERROR, remote=url)
    with pytest.raises(FileExistsError, match="checkpoint-8.*rewind=True"):
        relaunch(tmp_path / "b", url, resume=None)
    settings = BY_ERROR | {"max_steps": 6, "save_steps": 6}
    made = trained(tmp_path / "b", settings, remote=url, rewind=True)
    assert stored(url) == [1, 6]
    assert made.state.best_model_checkpoint == str(tmp_path / "b/checkpoint-6")


@pytest.mark.parametrize("resume", [True, None])
def test_a_store_that_fails_stops_training_before_its_first_step(tmp_path, unreliable, resume):
    Unreliable.hook, log = refuse, Steps()
    with pytest.raises(PermissionError, match="revoked"):
        trained(tmp_path, remote=unreliable, resume=resume, callbacks=[log])
    assert not log.made


def test_no_step_waits_for_an_upload_but_train_does(tmp_path, unreliable):
    def hold_up(_):
        Unreliable.hook = gate

    def release(_):
        assert gate.reached.wait(PATIENCE) and 8 not in stored(unreliable)
        gate.opened.set()

    gate, settings = Gate(), BY_ERROR | {"save_steps": 1, "save_total_limit": 8}
    callbacks = [At("on_step_end", 3, hold_up), At("on_train_end", 8, release)]
    trained(tmp_path, settings, remote=unreliable, callbacks=callbacks)
    assert stored(unreliable) == list(range(1, 9))


def test_uploads_go_on_when_the_first_score_has_the_run_opened_anew(tmp_path, url):
    settings = BY_ERROR | {"save_steps": 1, "save_total_limit": 3, "max_steps": 3}
    trained(tmp_path / "out", settings, remote=url)
    assert stored(url) == [1, 2, 3]


def test_a_failed_upload_fails_train_but_hides_nothing(tmp_path, unreliable):
    Unreliable.hook = refuse_tensors
    with pytest.raises(ZeroDivisionError):
        trained(tmp_path, remote=unreliable, callbacks=[At("on_step_end", 3, lambda _: 1 / 0)])
    with pytest.raises(PermissionError, match="revoked"):
        relaunch(tmp_path, unreliable)
    assert steps(tmp_path) == [2, 4, 6, 8]


@pytest.mark.parametrize("settings", [BY_ERROR, LOAD_BEST])
def test_a_finished_run_uploads_its_backlog(tmp_path, unreliable, settings):
    def cut_off(_):
        made._ckpt_training._run.wait()
        Unreliable.hook = refuse_tensors

    settings = settings | {"save_total_limit": 1}
    made = trainer(tmp_path, settings, remote=unreliable, callbacks=[At("on_step_end", 3, cut_off)])
    with pytest.raises(PermissionError):
        made.train()
    with pytest.raises(PermissionError, match="revoked"):
        relaunch(tmp_path, unreliable, settings)
    assert stored(unreliable) == [2]
    Unreliable.hook = None
    assert relaunch(tmp_path, unreliable, settings)[1] == []
    assert stored(unreliable) == [4, 8]


def test_a_finished_run_uploads_after_another_has_tried_in_vain(tmp_path, unreliable, whole):
    def cut_off(_):
        made._ckpt_training._run.wait()
        Unreliable.hook = refuse_tensors

    callbacks = [At("on_step_end", 3, cut_off)]
    made = trainer(tmp_path / "a", BY_ERROR, remote=unreliable, callbacks=callbacks)
    with pytest.raises(PermissionError):
        made.train()
    with pytest.raises(PermissionError):  # It takes over the store, and commits nothing.
        relaunch(tmp_path / "b", unreliable)
    Unreliable.hook = None
    assert stored(unreliable) == [2]
    assert relaunch(tmp_path / "a", unreliable)[1] == []
    assert stored(unreliable) == [2, 4, 6, 8]
    assert not libckpt.diff(f"{unreliable}/checkpoint-8", whole / "checkpoint-8")


def test_a_finished_run_that_is_given_a_store_uploads(tmp_path, url, whole):
    shutil.copytree(whole, tmp_path / "out")
    assert relaunch(tmp_path / "out", url, keep_local=1)[1] == []
    assert (stored(url), steps(tmp_path / "out")) == ([2, 4, 6, 8], [8])


def test_stock_checkpoints_do_not_pass_for_uploaded(tmp_path, url, caplog):
    trained(tmp_path / "out", {"max_steps": 2}, kind=transformers.Trainer)
    with pytest.raises(libckpt.Error, match="checkpoint-2 is a stock Trainer's.*not uploaded"):
        relaunch(tmp_path / "out", url, {"max_steps": 2})
    caplog.clear()
    heard = []  # A trainer that is preempted never gets to its end.
    listen = At("on_step_end", 3, lambda _: heard.extend(warnings(caplog)))
    trained(tmp_path / "out", {"max_steps": 4}, remote=url, resume=True, callbacks=[listen])
    assert stored(url) == [4] and "checkpoint-2 is a stock Trainer's" in heard[-1]


def test_a_file_that_a_callback_adds_is_said_to_stay_behind(tmp_path, url, caplog):
    add = At("on_save", 8, lambda _: (tmp_path / "out/checkpoint-8/ema.pt").write_bytes(b"late"))
    trained(tmp_path / "out", remote=url, callbacks=[add])
    (warning,) = warnings(caplog)
    assert "checkpoint-8/ema.pt was added after its save" in warning


def test_an_outage_at_the_first_save_after_a_resume_costs_nothing(
    tmp_path, unreliable, whole, monkeypatch
):
    def time_out(verb, path):
        raise TimeoutError

    monkeypatch.setenv("CKPT_STORE_ATTEMPTS", "1")
    settings = BY_ERROR | {"save_total_limit": 1}
    keywords = {"remote": unreliable, "export_best": tmp_path / "best"}
    trained(tmp_path / "a", settings, callbacks=[stop_at(2)], **keywords)
    callbacks = [
        At("on_step_end", 3, lambda _: setattr(Unreliable, "hook", time_out)),
        At("on_step_end", 7, lambda _: setattr(Unreliable, "hook", None)),
    ]
    trained(tmp_path / "b", settings, resume=True, callbacks=callbacks, **keywords)
    assert stored(unreliable) == [4, 8]
    assert_same(model_in(tmp_path / "best"), model_in(whole / "checkpoint-4"))


def test_a_finished_run_exports_the_best_that_another_machine_has_saved(tmp_path, url, whole):
    best = tmp_path / "best"
    trained(tmp_path / "a", BY_ERROR, remote=url, export_best=best, callbacks=[stop_at(2)])
    relaunch(tmp_path / "b", url)
    assert relaunch(tmp_path / "a", url, export_best=best)[1] == []
    assert_same(model_in(best), model_in(whole / "checkpoint-4"))
    assert stored(url) == [2, 4, 6, 8]


def test_the_export_follows_a_score_that_an_evaluator_gives_in_the_store(tmp_path, url, whole):
    def evaluate(_):
        made._ckpt_training._run.wait()
        libckpt.Run(url).score(6, eval_error=0.0)

    keywords = {"remote": url, "export_best": tmp_path / "best"}
    made = trainer(tmp_path / "a", BY_ERROR, callbacks=[At("on_save", 8, evaluate)], **keywords)
    made.train()
    assert_same(model_in(tmp_path / "best"), model_in(whole / "checkpoint-6"))


def test_a_finished_run_without_a_store_exports_too_and_deletes_nothing(tmp_path, whole):
    shutil.copytree(whole, tmp_path / "out")
    keywords = {"export_best": tmp_path / "best", "keep_last": 1, "keep_training": 1}
    assert relaunch(tmp_path / "out", None, **keywords)[1] == []
    assert_same(model_in(tmp_path / "best"), model_in(whole / "checkpoint-4"))
    assert steps(tmp_path / "out") == [2, 4, 6, 8]
    assert (tmp_path / "out/checkpoint-2/optimizer.pt").exists()


@pytest.mark.parametrize("keyword", ["export", "export_best"])
def test_the_callback_exports_when_training_ends_without_a_save(tmp_path, keyword):
    trained(tmp_path / "out", BY_ERROR, kind=transformers.Trainer)
    keep = RetentionCallback(mode="min", **{keyword: tmp_path / "best"})
    settings = BY_ERROR | {"save_strategy": "no", "eval_strategy": "no"}
    last = str(tmp_path / "out/checkpoint-8")
    trained(tmp_path / "out", settings, kind=transformers.Trainer, resume=last, callbacks=[keep])
    assert_same(model_in(tmp_path / "best"), model_in(tmp_path / "out/checkpoint-4"))


def test_each_trial_has_a_run_of_its_own_in_the_store(tmp_path, url):
    made = trainer(tmp_path / "out", {"max_steps": 2}, remote=url)
    made.hyperparameter_search(
        lambda trial: {"learning_rate": trial.suggest_float("learning_rate", 0.01, 0.01)},
        n_trials=2,
        backend="optuna",
    )
    assert [stored(f"{url}/run-{trial}") for trial in (0, 1)] == [[2], [2]]


def test_a_url_as_output_dir_is_refused_with_advice(tmp_path, url, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(ValueError, match="output_dir must be a local folder.*remote="):
        trainer(url)
    with pytest.raises(ValueError, match="output_dir must be a local folder.*remote="):
        trainer(url, kind=transformers.Trainer, callbacks=[RetentionCallback()])
    assert os.listdir() == []
    trained("out", {"max_steps": 2}, remote=url)
    assert stored(url) == [2]


@pytest.mark.parametrize("model", [gpt2, lora])
def test_save_model_refuses_a_url_with_advice_that_works(tmp_path, url, monkeypatch, model):
    monkeypatch.chdir(tmp_path)
    made = trainer("out", model=model)
    with pytest.raises(ValueError, match="not a URL.*libckpt.convert"):
        made.save_model(url)
    with pytest.raises(ValueError, match="not a URL"):
        made.save_model(output_dir=Path(url))
    assert os.listdir() == ["out"]
    made.save_model("final")
    libckpt.convert("final", url)
    assert not libckpt.diff("final", url)
    assert {path.name for path in Path("final").glob("*.json")} <= set(os.listdir("store"))


def on_a_rank(root, url):
    rank = dist.get_rank()
    os.environ.update(RANK=str(rank), LOCAL_RANK=str(rank), WORLD_SIZE="2", LOCAL_WORLD_SIZE="2")
    os.environ.update(MASTER_ADDR="127.0.0.1")
    settings = LOAD_BEST | {"use_cpu": True, "ddp_backend": "gloo"}
    whole = trained(root / "whole", settings)
    relaunch(root / "whole", f"{url}-late", settings, export_best=root / "best")
    assert stored(f"{url}-late") == [2, 4, 6, 8]
    assert_same(model_in(root / "best"), whole.model)
    trained(root / "out", settings, remote=url, keep_local=1, callbacks=[stop_at(6)])
    assert (root / "store/checkpoint-6").is_dir()  # On rank 1 too, train() has waited.
    dist.barrier()
    if rank == 0:
        shutil.rmtree(root / "out")
    dist.barrier()
    model, made = relaunch(root / "out", url, settings, keep_local=1)
    assert_same(model, whole.model)
    return made


def test_two_ranks_resume_on_an_empty_disk(tmp_path, url):
    assert launch(2, on_a_rank, tmp_path, url) == [[7, 8], [7, 8]]
    assert not libckpt.diff(f"{url}/checkpoint-8", tmp_path / "whole/checkpoint-8")
