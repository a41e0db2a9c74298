"""The state of one kind of optimizer or scheduler is never given to another."""

import itertools

import pytest
import torch
from libckpt import Run
from optimizer_support import Net, assert_refused, assert_same_weights, save, train, warnings
from torch import optim
from torch.optim import lr_scheduler as schedules

RELEASES = ["1.0", "1.1"]
OPTIMIZERS = ["SGD", "Adam", "AdamW", "NAdam", "RAdam", "RMSprop", "Adagrad", "Adadelta", "Rprop"]
SCHEDULES = {
    "step": lambda each: schedules.StepLR(each, 2),
    "steps": lambda each: schedules.MultiStepLR(each, [2]),
    "exponential": lambda each: schedules.ExponentialLR(each, 0.9),
    "cosine": lambda each: schedules.CosineAnnealingLR(each, 9),
    "restarts": lambda each: schedules.CosineAnnealingWarmRestarts(each, 9),
    "linear": schedules.LinearLR,
    "constant": schedules.ConstantLR,
    "lambda": lambda each: schedules.LambdaLR(each, lambda step: 1),
    "cycle": lambda each: schedules.OneCycleLR(each, 0.1, 9),
}


def build(kind=optim.AdamW, schedule=None):
    model = Net()
    state = {"model": model, "optimizer": kind(model.parameters())}
    return state | {"scheduler": schedule(state["optimizer"])} if schedule else state


def trained(*arguments):
    state = build(*arguments)
    train(*state.values())
    return state


@pytest.mark.parametrize("release", RELEASES)
def test_each_optimizer_takes_only_its_own_state(tmp_path, release):
    for name in OPTIMIZERS:
        save(tmp_path / name, trained(getattr(optim, name)), release)
        assert Run(tmp_path / name).resume(build(getattr(optim, name)))
    for old, new in itertools.permutations(OPTIMIZERS, 2):
        assert_refused(tmp_path / old, build(getattr(optim, new)), f"of class {new}, but was saved")


@pytest.mark.parametrize("release", RELEASES)
def test_each_scheduler_takes_only_its_own_state(tmp_path, release):
    for name, schedule in SCHEDULES.items():
        save(tmp_path / name, trained(optim.AdamW, schedule), release)
        assert Run(tmp_path / name).resume(build(optim.AdamW, schedule))
    for old, new in itertools.permutations(SCHEDULES, 2):
        state = build(optim.AdamW, SCHEDULES[new])
        assert_refused(tmp_path / old, state, '"scheduler".* but was saved')
        assert not state["optimizer"].state


@pytest.mark.parametrize("release", RELEASES)
def test_the_schedulers_inside_another_are_checked(tmp_path, release):
    def sequence(*names):
        return lambda each: schedules.SequentialLR(
            each, [SCHEDULES[name](each) for name in names], list(range(1, len(names)))
        )

    save(tmp_path, trained(optim.AdamW, sequence("linear", "step")), release)
    other, longer = sequence("linear", "cosine"), sequence("linear", "step", "step")
    assert_refused(tmp_path, build(optim.AdamW, other), "scheduler 1 of .* CosineAnnealingLR")
    assert_refused(tmp_path, build(optim.AdamW, longer), "has 3 schedulers, and was saved with 2")


def test_only_the_class_tells_some_schedulers_apart(tmp_path):
    save(tmp_path, trained(optim.AdamW, SCHEDULES["lambda"]))
    state = build(optim.AdamW, lambda each: schedules.MultiplicativeLR(each, lambda step: 1))
    assert_refused(tmp_path, state, "MultiplicativeLR, but was saved by LambdaLR")


def test_the_way_out_can_stay_in_the_program(tmp_path):
    first = trained(optim.SGD)
    save(tmp_path, first)
    for step in (1, 2):
        state = build()
        state["adamw"] = state.pop("optimizer")
        assert Run(tmp_path).resume(state, optional=["adamw"]).step == step
        assert bool(state["adamw"].state) == (step == 2)
        train(*state.values())
        save(tmp_path, state, step=step + 1)


class Logged(optim.AdamW):
    def __init__(self, parameters):
        super().__init__([{"params": parameters, "label": "all"}])


def decoupled(parameters):
    return optim.Adam(parameters, weight_decay=0.01, decoupled_weight_decay=True)


def own_optimizer(name, module=__name__, **options):
    def start(self, parameters):
        optim.Optimizer.__init__(self, parameters, {"lr": 0.1} | options)

    @torch.no_grad()
    def step(self):
        for group in self.param_groups:
            for each in group["params"]:
                each -= group["lr"] * each.grad * all(group[key] for key in options)

    return type(name, (optim.Optimizer,), {"__init__": start, "step": step, "__module__": module})


@pytest.mark.parametrize("release", RELEASES)
@pytest.mark.parametrize(
    "old, new",
    [
        (optim.AdamW, Logged),
        (Logged, optim.AdamW),
        (decoupled, optim.AdamW),
        (own_optimizer("Own", "before"), own_optimizer("Own", "after")),
        (own_optimizer("Own"), own_optimizer("Own", amsgrad=True)),
        (own_optimizer("Own", centered=True), own_optimizer("Own")),
    ],
)
def test_the_same_optimizer_in_another_guise_resumes(tmp_path, caplog, release, old, new):
    first, second = trained(old), build(new)
    save(tmp_path, first, release)
    Run(tmp_path).resume(second)
    train(*first.values())
    train(*second.values())
    assert_same_weights(first["model"], second["model"])
    assert not warnings(caplog)


@pytest.mark.parametrize("release", RELEASES)
def test_keys_may_come_and_go_with_torchs_version(tmp_path, caplog, release):
    first = trained(optim.AdamW, SCHEDULES["cosine"])
    group, scheduler = first["optimizer"].param_groups[0], first["scheduler"]
    del group["decoupled_weight_decay"], group["fused"], scheduler._is_initial
    group["retired"], scheduler.verbose = 1, False
    save(tmp_path, first, release)
    second = build(optim.AdamW, SCHEDULES["cosine"])
    Run(tmp_path).resume(second)
    train(*second.values())
    assert second["scheduler"].last_epoch == 4 and not warnings(caplog)


def test_classes_of_the_users_own_go_by_name_and_keys(tmp_path, caplog):
    save(tmp_path, trained(own_optimizer("Lion", beta=1)))
    assert_refused(tmp_path, build(), "AdamW, but was saved by Lion")
    assert_refused(tmp_path, build(own_optimizer("Tiger", decay=1)), "Tiger, but was saved by Lion")
    assert Run(tmp_path).resume(build(own_optimizer("Leo", beta=1)))
    (message,) = warnings(caplog)
    assert "Leo, but was saved by Lion" in message
