"""What an optimizer shares with the program: its groups, its rate, and tensors outside a model."""

import pytest
import torch
from libckpt import Run
from optimizer_support import Net, Plain, train, warnings
from torch import nn
from torch.optim import Adam


def two_groups(*rates):
    model = Net()
    layers = model.a, model.b
    groups = [
        {"params": each.parameters(), "lr": rate} for each, rate in zip(layers, rates, strict=True)
    ]
    return {"model": model, "optimizer": Adam(groups)}


def resumed(folder, *rates):
    state = two_groups(*rates)
    Run(folder).resume(state)
    return state


def test_a_group_and_a_tensor_rate_stay_connected(tmp_path):
    for step in (1, 2, 3):
        rate = torch.tensor(1.0)
        state = two_groups(rate, rate)
        before = list(state["optimizer"].param_groups)
        Run(tmp_path).resume(state)
        for old, new in zip(before, state["optimizer"].param_groups, strict=True):
            assert old is new and new["lr"] is rate
        assert rate == step
        rate += 1
        Run(tmp_path).save(step, state)


def test_a_tensor_that_is_the_base_of_a_schedule_keeps_its_value(tmp_path):
    base = torch.tensor(1.0)
    state = resumed(tmp_path, base, 0.1)
    state["optimizer"].param_groups[0]["lr"] = base / 2
    Run(tmp_path).save(1, state)
    assert resumed(tmp_path, base, 0.1)["optimizer"].param_groups[0]["lr"] == 0.5
    assert base == 1


def test_groups_that_now_share_a_tensor_keep_their_own_rates(tmp_path):
    Run(tmp_path).save(1, resumed(tmp_path, torch.tensor(2.0), torch.tensor(3.0)))
    rate = torch.tensor(1.0)
    groups = resumed(tmp_path, rate, rate)["optimizer"].param_groups
    assert [each["lr"] for each in groups] == [2, 3]


def save_twice(folder, model, optimizer, state):
    run = Run(folder)
    for step in (1, 2):
        train(model, torch.optim.SGD(model.parameters(), 0.1))
        run.save(step, {"optimizer": optimizer, **state})


def test_a_tensor_that_only_the_optimizer_holds_warns_once(tmp_path, caplog):
    model, temperature = Net(), nn.Parameter(torch.ones(()))
    optimizer = Adam([*model.parameters(), temperature])
    save_twice(tmp_path, model, optimizer, {"model": model, "unused": Net()})
    (message,) = warnings(caplog)
    assert message.startswith('state["optimizer"] trains a [] tensor that is in no item')


@pytest.mark.parametrize(
    "hold",
    [
        lambda each: {"t": each},
        lambda each: {"t": each.item()},
        lambda each: Plain({"t": each.detach().clone()}),
        lambda each: nn.ParameterList([each]),
    ],
)
def test_a_tensor_that_an_item_saves_is_quiet(tmp_path, caplog, hold):
    model, temperature = Net(), nn.Parameter(torch.ones(()))
    optimizer = Adam([*model.parameters(), temperature])
    save_twice(tmp_path, model, optimizer, {"model": model, "extra": hold(temperature)})
    assert not warnings(caplog)


@pytest.mark.parametrize("gather", [list, lambda each: [nn.utils.parameters_to_vector(each)]])
def test_master_weights_and_an_optimizer_alone_are_quiet(tmp_path, caplog, gather):
    model = Net()
    masters = [each.detach().clone().requires_grad_() for each in gather(model.parameters())]
    save_twice(tmp_path / "masters", model, Adam(masters), {"model": model})
    save_twice(tmp_path / "alone", model, Adam(model.parameters()), {})
    assert not warnings(caplog)
