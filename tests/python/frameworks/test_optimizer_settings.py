"""A resume warns when it overrides an option that the program has changed, and only then."""

from copy import deepcopy

import pytest
import torch
from libckpt import Run
from optimizer_support import Net, save, train, warnings
from torch.optim import AdamW
from torch.optim import lr_scheduler as schedules


class ByHand:
    def __init__(self, optimizer):
        self.groups = lambda: optimizer.param_groups

    def step(self):
        for group in self.groups():
            group["lr"] *= 0.5
            group["weight_decay"] += 0.125


class Plateau(schedules.ReduceLROnPlateau):
    def step(self):
        super().step(1.0)


class Warmup(schedules.LRScheduler):
    def __init__(self, optimizer, length):
        self.length, self.calls = length, 0
        super().__init__(optimizer)

    def get_lr(self):
        self.calls += 1
        return [rate * min(1, self.calls / self.length) for rate in self.base_lrs]


def cosine(length):
    return lambda each: schedules.CosineAnnealingLR(each, length)


def warm_cosine(length):
    return lambda each: schedules.SequentialLR(
        each, [schedules.LinearLR(each), cosine(length)(each)], [1]
    )


def launch(folder, schedule=None, head=None, resume=True, release="1.1", after=None, **options):
    """One start of a program, which trains a little and saves. Gives the first resumed group."""
    model = Net()
    groups = [{"params": model.a.parameters()}, {"params": model.b.parameters(), **(head or {})}]
    optimizer = AdamW(groups, **deepcopy(options))  # A resume fills a tensor rate.
    state = {"model": model, "optimizer": optimizer}
    steppers = [optimizer, schedule(optimizer)] if schedule else [optimizer]
    if hasattr(steppers[-1], "last_epoch"):
        state["scheduler"] = steppers[-1]
    found = Run(folder).resume(state) if resume else None
    resumed = dict(optimizer.param_groups[0])
    for group in optimizer.param_groups:
        group.update(after or {})
    train(model, *steppers, steps=3)
    save(folder, state, release, found.step + 1 if found else 1)
    return resumed


@pytest.mark.parametrize("resume", [True, False])
@pytest.mark.parametrize(
    "old, new, message",
    [
        ({"lr": 1e-3}, {"lr": 1e-5}, "lr=1e-05 (before: 0.001)"),
        ({"lr": torch.tensor(0.5)}, {"lr": torch.tensor(0.25)}, "lr=0.25 (before: 0.5)"),
        ({}, {"weight_decay": 0.5}, "weight_decay=0.5 (before: 0.01)"),
        ({}, {"betas": (0.9, 0.95)}, "betas=[0.9, 0.95] (before: [0.9, 0.999])"),
        ({"schedule": ByHand}, {"schedule": ByHand, "lr": 0.5}, "lr=0.5 (before: 0.001)"),
        ({"schedule": cosine(9)}, {"schedule": cosine(9), "lr": 0.5}, "lr=0.5 (before: 0.001)"),
        ({"schedule": cosine(9)}, {"schedule": cosine(20)}, "T_max=20 (before: 9)"),
        ({"schedule": warm_cosine(9)}, {"schedule": warm_cosine(20)}, "T_max=20 (before: 9)"),
    ],
)
def test_a_changed_option_warns(tmp_path, caplog, old, new, message, resume):
    launch(tmp_path, resume=resume, **old)
    launch(tmp_path, **new)
    (warning,) = warnings(caplog)
    assert f"is now built with {message}, but goes on with what was saved" in warning


def test_a_groups_own_rate_and_a_schedulers_own_option_warn(tmp_path, caplog):
    launch(tmp_path, lambda each: Warmup(each, 9), head={"lr": 0.5})
    launch(tmp_path, lambda each: Warmup(each, 20), head={"lr": 0.25})
    optimizer, scheduler = warnings(caplog)
    assert "lr=0.25 (before: 0.5)" in optimizer and "length=20 (before: 9)" in scheduler


def test_a_checkpoint_without_a_record_has_its_schedulers_options(tmp_path, caplog):
    launch(tmp_path, cosine(9), release="1.0")
    launch(tmp_path, cosine(20), lr=0.5)
    optimizer, scheduler = warnings(caplog)
    assert "lr=0.5 (before: 0.001)" in optimizer and "T_max=20 (before: 9)" in scheduler


def test_the_warning_lasts_until_the_program_applies_its_rate(tmp_path, caplog):
    launch(tmp_path, lr=1e-3)
    for count in (1, 2):
        assert launch(tmp_path, lr=1e-5)["lr"] == 1e-3
        assert len(warnings(caplog)) == count
    launch(tmp_path, lr=1e-5, after={"lr": 1e-5})
    caplog.clear()
    assert launch(tmp_path, lr=1e-5)["lr"] == 1e-5
    assert not warnings(caplog)


@pytest.mark.parametrize("first", [{}, {"resume": False}, {"release": "1.0"}], ids=str)
@pytest.mark.parametrize(
    "schedule",
    [
        None,
        ByHand,
        cosine(20),
        warm_cosine(20),
        lambda each: Plateau(each, patience=0),
        lambda each: Warmup(each, 20),
        lambda each: schedules.OneCycleLR(each, 0.1, 20),
        lambda each: schedules.CosineAnnealingWarmRestarts(each, 2, 2),
    ],
)
def test_options_that_a_schedule_has_moved_are_no_change(tmp_path, caplog, schedule, first):
    for options in (first, {}, {}):
        launch(tmp_path, schedule, head={"lr": 0.5}, **options)
    assert not warnings(caplog)


@pytest.mark.parametrize("resume_first", [True, False])
def test_going_back_within_a_process_is_no_change(tmp_path, caplog, resume_first):
    for _ in range(2):
        model, run = Net(), Run(tmp_path)
        state = {"model": model, "optimizer": AdamW(model.parameters())}
        if resume_first or run.latest():
            run.resume(state)
        for step in (1, 2):
            train(model, state["optimizer"], ByHand(state["optimizer"]))
            run.save(step, state, if_exists="overwrite", rewind=True)
        run.resume(state, step=1)
        run.save(3, state, if_exists="overwrite")
    assert not [each for each in warnings(caplog) if "built with" in each]


def test_a_second_resume_does_not_warn_again(tmp_path, caplog):
    model = Net()
    save(tmp_path, {"optimizer": AdamW(model.parameters())})
    state = {"optimizer": AdamW(model.parameters(), 0.5)}
    for _ in range(2):
        Run(tmp_path).resume(state)
    assert len(warnings(caplog)) == 1


@pytest.mark.parametrize("schedule", [None, cosine])
def test_the_objects_of_a_later_stage_are_no_change(tmp_path, caplog, schedule):
    def stage(model, number):
        state = {"model": model, "optimizer": AdamW(model.parameters(), 0.1**number)}
        return state | {"scheduler": schedule(number)(state["optimizer"])} if schedule else state

    for step in (1, 2, 3):
        model, run = Net(), Run(tmp_path)
        run.resume(stage(model, 1))
        state = stage(model, step + 1)
        train(model, state["optimizer"])
        run.save(step, state)
    assert not warnings(caplog)


def test_a_rate_that_is_computed_from_the_step_is_no_change(tmp_path, caplog):
    for start in (1, 11, 21):
        launch(tmp_path, lr=0.1 / start, after={"lr": 0.1 / (start + 9)})
    assert not warnings(caplog)


def test_a_small_change_to_a_constant_rate_warns(tmp_path, caplog):
    for rate in (0.1, 0.11):
        launch(tmp_path, lr=rate)
    assert len(warnings(caplog)) == 1
