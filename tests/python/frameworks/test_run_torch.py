"""torch modules, optimizers, schedulers, scalers and generators as the items of a run."""

import logging
import subprocess
import sys

import libckpt
import pytest
import torch
from libckpt import Run
from libckpt.torch import load_file
from torch import nn
from torch.optim import lr_scheduler


def network(seed, width=8):
    torch.manual_seed(seed)
    return nn.Sequential(
        nn.Linear(4, width), nn.BatchNorm1d(width), nn.Dropout(), nn.Linear(width, 1)
    )


def assert_same(left, right):
    torch.testing.assert_close(left.state_dict(), right.state_dict(), rtol=0, atol=0)


def train(state, steps):
    for _ in range(steps):
        loss = state["model"](torch.randn(5, 4, generator=state["data"])).square().mean()
        state["scaler"].scale(loss).backward()
        state["scaler"].step(state["optimizer"])
        state["scaler"].update()
        state["optimizer"].zero_grad()
        plateau = isinstance(state["scheduler"], lr_scheduler.ReduceLROnPlateau)
        state["scheduler"].step(*[loss.item()] * plateau)


SCHEDULERS = {
    "cycle": lambda optimizer: lr_scheduler.OneCycleLR(optimizer, 0.1, total_steps=20),
    "lambda": lambda optimizer: lr_scheduler.LambdaLR(optimizer, lambda step: 0.9**step),
    "plateau": lambda optimizer: lr_scheduler.ReduceLROnPlateau(optimizer, patience=1),
    "milestones": lambda optimizer: lr_scheduler.SequentialLR(
        optimizer,
        [lr_scheduler.LinearLR(optimizer), lr_scheduler.MultiStepLR(optimizer, [1, 2])],
        milestones=[5],
    ),
}


@pytest.mark.parametrize("scheduler", SCHEDULERS)
def test_training_goes_on_bit_for_bit(tmp_path, scheduler):
    def start(seed):
        model = network(seed)
        optimizer = torch.optim.AdamW(model.parameters())
        return {
            "rng": libckpt.rng,
            "data": torch.Generator().manual_seed(seed),
            "model": model,
            "optimizer": optimizer,
            "scheduler": SCHEDULERS[scheduler](optimizer),
            "scaler": torch.amp.GradScaler("cpu", growth_interval=2),
        }

    whole = start(1)
    train(whole, 3)
    Run(tmp_path).save(3, whole)
    train(whole, 6)
    resumed = start(2)
    Run(tmp_path).resume(resumed)
    train(resumed, 6)
    assert_same(whole["model"], resumed["model"])
    assert whole["scaler"].state_dict() == resumed["scaler"].state_dict()
    assert whole["optimizer"].param_groups[0]["lr"] == resumed["optimizer"].param_groups[0]["lr"]


@pytest.mark.parametrize(
    "item", [lambda model: model, nn.DataParallel, torch.compile, lambda model: model.state_dict()]
)
def test_a_model_is_filled_where_it_is(tmp_path, item):
    saved, model = network(1), network(2)
    checkpoint = Run(tmp_path).save(1, {"model": item(saved)})
    assert checkpoint.load("model").keys() == saved.state_dict().keys()
    addresses = [tensor.data_ptr() for tensor in model.state_dict().values()]
    Run(tmp_path).resume({"model": item(model)})
    assert_same(saved, model)
    assert addresses == [tensor.data_ptr() for tensor in model.state_dict().values()]


def test_a_model_is_saved_and_resumed_without_a_copy(tmp_path):
    script = """
import resource, sys, torch, libckpt
peak = lambda: resource.getrusage(resource.RUSAGE_SELF).ru_maxrss >> 10
model = torch.nn.Linear(8192, 8192)
before = peak()
run = libckpt.Run(sys.argv[1], durable=False)
run.save(1, {"model": model})
model.weight.data.zero_()
run.resume({"model": model})
assert peak() - before < 128, peak() - before
assert model.weight[-1].any()
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)


class Counting(nn.Linear):
    seen = ()

    def get_extra_state(self):
        return torch.tensor(self.seen)

    def set_extra_state(self, state):
        self.seen = state.tolist()


def test_extra_state_and_lazy_parameters_take_the_saved_shapes(tmp_path):
    saved = nn.Sequential(Counting(2, 3), nn.Linear(3, 1))
    saved[0].seen = [1, 2]
    Run(tmp_path).save(1, {"model": saved})
    model = nn.Sequential(Counting(2, 3), nn.LazyLinear(1))
    Run(tmp_path).resume({"model": model})
    assert_same(saved, model)


@pytest.mark.parametrize(
    "misfit", [lambda: nn.Linear(2, 4), lambda: nn.Linear(2, 3, bias=False), lambda: Counting(2, 4)]
)
def test_a_module_that_does_not_fit_leaves_every_item_alone(tmp_path, misfit):
    Run(tmp_path).save(1, {"model": network(1), "head": nn.Linear(2, 3)})
    model = network(2)
    with pytest.raises(ValueError, match=r"weight|bias"):
        Run(tmp_path).resume({"model": model, "head": misfit()})
    assert_same(model, network(2))


def test_extra_state_is_neither_dropped_nor_left_out_in_silence(tmp_path):
    Run(tmp_path).save(1, {"a": Counting(2, 3), "b": nn.Linear(2, 3), "c": Counting(2, 3)})
    for state in ({"a": nn.Linear(2, 3)}, {"b": Counting(2, 3)}, {"c": Counting(2, 3, bias=False)}):
        with pytest.raises(ValueError, match=r"_extra_state|bias"):
            Run(tmp_path).resume(state)


def test_a_module_in_place_of_the_state_says_what_to_do(tmp_path):
    model = network(1)
    with pytest.raises(TypeError, match='{"model": '):
        Run(tmp_path).save(1, model)
    with pytest.raises(TypeError, match='{"model": '):
        Run(tmp_path).resume(model.state_dict())


def test_tensors_serve_as_steps_metrics_and_dtypes(tmp_path):
    run = Run(tmp_path / "out")
    metrics = {"a": torch.ones((), requires_grad=True), "b": torch.ones(1, dtype=torch.bfloat16)}
    saved = run.save(torch.tensor(2), {"model": network(1)}, metrics=metrics)
    assert (saved.step, saved.metrics) == (2, {"a": 1, "b": 1})
    release = saved.export(tmp_path / "release", dtype=torch.bfloat16)
    assert load_file(release / "model.safetensors")["0.weight"].dtype == torch.bfloat16


def test_generators_are_saved_where_torch_raises_for_lack_of_an_accelerator(monkeypatch):
    def as_in_torch_2_6():
        raise RuntimeError("Cannot access accelerator device when none is available.")

    monkeypatch.setattr(torch.accelerator, "current_accelerator", as_in_torch_2_6)
    assert libckpt.rng.state_dict()["torch"]["cpu"] == bytes(torch.get_rng_state().numpy())


def test_generators_of_absent_devices_are_a_warning(caplog):
    state = libckpt.rng.state_dict()
    state["torch"]["cuda"] = [bytes(16)] * (torch.cuda.device_count() + 1)
    with caplog.at_level(logging.WARNING, "libckpt"):
        libckpt.rng.load_state_dict(state)
    assert "CUDA" in caplog.text


@pytest.mark.parametrize("kind", [torch.optim.NAdam, torch.optim.ASGD])
def test_an_optimizer_keeps_state_that_is_wider_than_its_parameters(tmp_path, kind):
    model = torch.nn.Linear(3, 1, dtype=torch.bfloat16)
    trained, fresh = kind(model.parameters()), kind(model.parameters())
    model(torch.ones(3, dtype=torch.bfloat16)).backward()
    trained.step()
    Run(tmp_path).save(1, {"optimizer": trained})
    Run(tmp_path).resume({"optimizer": fresh})
    states = [each.state_dict()["state"] for each in (fresh, trained)]
    torch.testing.assert_close(*states, rtol=0, atol=0)


def test_parameters_that_move_during_a_staged_save_are_saved_as_they_were(tmp_path):
    model = torch.nn.Linear(3000, 3000, bias=False)  # Large enough to be unmapped when freed.
    torch.nn.init.ones_(model.weight)
    run = Run(tmp_path, durable=False)
    with run.stage(1, {"model": dict(model.named_parameters())}):
        model.half()
    assert run.latest().load("model")["weight"].eq(1).all()


def test_a_state_dict_in_place_of_its_optimizer_or_scheduler_is_pointed_out(tmp_path, caplog):
    optimizer = torch.optim.AdamW(network(0).parameters())
    scheduler = lr_scheduler.StepLR(optimizer, 1)
    Run(tmp_path).resume({"a": optimizer, "b": scheduler, "c": {"state": 1, "param_groups": []}})
    assert not caplog.records
    Run(tmp_path).resume({"a": optimizer.state_dict(), "b": scheduler.state_dict()})
    assert "the optimizer itself is not resumed" in caplog.messages[0]
    assert "the scheduler itself is not resumed" in caplog.messages[1]


def test_an_optimizer_that_refuses_its_state_is_named(tmp_path):
    parameters = list(network(0).parameters())
    Run(tmp_path).save(1, {"critic": torch.optim.AdamW(parameters)})
    with pytest.raises(ValueError, match=r"critic.*parameter group") as raised:
        Run(tmp_path).resume({"critic": torch.optim.AdamW(parameters[1:])})
    assert raised.value.status == "mismatch"
