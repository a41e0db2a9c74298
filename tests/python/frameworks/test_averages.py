"""Averaged models: they are weights, and a fallback gives them their own values."""

import libckpt
import pytest
import torch
from libckpt import Run
from libckpt.torch import load_file
from torch import nn
from torch.optim.swa_utils import AveragedModel


def constant(value):
    model = nn.Linear(1, 1, bias=False)
    nn.init.constant_(model.weight, value)
    return model


def stripped(folder, state, **options):
    run = Run(folder, keep_training=1, **options)
    for step in (1, 2):
        run.save(step, state | {"counts": {"step": step}})
    return run.checkpoints()[0]


def test_an_averaged_model_is_weights_under_any_name(tmp_path):
    state = {"model_a": constant(1), "shadow": AveragedModel(constant(2))}
    oldest = stripped(tmp_path / "run", state)
    assert set(oldest.items) == {"model_a", "shadow"}
    assert load_file(oldest.export(tmp_path / "out") / "model.safetensors")["weight"] == 1
    assert set(stripped(tmp_path / "listed", state, weights=["model_a"]).items) == {"model_a"}


def test_it_does_not_expose_a_model_without_a_role(tmp_path):
    state = {"net": constant(1), "shadow": AveragedModel(constant(2))}
    assert set(stripped(tmp_path, state).items) == {"net", "shadow", "counts"}


class Shadow:
    def state_dict(self):
        return {"weight": torch.zeros(1, 1)}

    def load_state_dict(self, saved):
        raise AssertionError("a fallback has nothing for it")


def test_a_fallback_fills_a_copy_and_passes_over_other_averages_quietly(tmp_path, caplog):
    state = {"model": constant(0), "ema": constant(0), "swa": AveragedModel(constant(0))}
    state |= {"ema_object": Shadow(), "ema_dict": {"weight": torch.zeros(1, 1), "decay": 0.9}}
    Run(tmp_path / "run").resume(state, fallback=Run(tmp_path).save(1, {"model": constant(7)}))
    assert state["model"].weight == state["ema"].weight == 7
    assert not caplog.messages


def test_each_item_takes_its_own_entry_of_a_torch_file(tmp_path):
    path, run = tmp_path / "old.pt", Run(tmp_path / "run")
    torch.save({"model": constant(1).state_dict(), "model_ema": constant(2).state_dict()}, path)
    state = {name: constant(0) for name in ("model", "model_ema", "model_teacher")}
    run.resume(state, fallback=path)
    assert [each.weight.item() for each in state.values()] == [1, 2, 1]
    run.resume(state, fallback=path, item="model")
    assert [each.weight.item() for each in state.values()] == [1, 1, 1]


def test_no_other_item_stands_in_for_a_model_that_cannot_be_filled(tmp_path):
    source = Run(tmp_path).save(1, {"model": constant(7)})
    state = {"model": Shadow(), "model_ema": constant(0)}
    with pytest.raises(libckpt.Error, match='cannot fill "model"'):
        Run(tmp_path / "run").resume(state, fallback=source)
    assert state["model_ema"].weight == 0


def test_items_that_share_a_layer_cannot_take_different_values(tmp_path):
    source = Run(tmp_path).save(1, {"model": constant(1), "model_ema": constant(2)})
    shared = constant(0)
    with pytest.raises(libckpt.Error, match="the same memory"):
        Run(tmp_path / "run").resume({"model": shared, "model_ema": shared}, fallback=source)
    assert shared.weight == 0
