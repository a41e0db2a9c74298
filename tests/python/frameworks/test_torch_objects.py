"""torch's objects within lists and dicts, and the values of torch and OmegaConf in a state."""

import collections

import accelerate
import pytest
import torch
from libckpt import Run
from omegaconf import OmegaConf


def ensemble(seed, reverse=False):
    torch.manual_seed(seed)
    models = [torch.nn.Sequential(torch.nn.Linear(2, 2), torch.nn.Linear(2, 2)) for _ in range(2)]
    optimizers = [
        torch.optim.AdamW(list(each.parameters())[:: -1 if reverse else 1]) for each in models
    ]
    schedulers = {
        at: torch.optim.lr_scheduler.MultiStepLR(each, [7.5, 2])
        for at, each in enumerate(optimizers)
    }
    return {"members": models, "optimizers": optimizers, "schedulers": schedulers}


def train(state):
    for at, model in enumerate(state["members"]):
        model(torch.ones(2)).square().sum().backward()
        state["optimizers"][at].step()
        state["optimizers"][at].zero_grad()
        state["schedulers"][at].step()
    return [each.tolist() for model in state["members"] for each in model.parameters()]


@pytest.mark.parametrize("reverse", [False, True])
def test_lists_of_modules_and_optimizers_resume_each_parameter_with_its_own_state(
    tmp_path, reverse
):
    train(saved := ensemble(1))
    Run(tmp_path).save(1, saved)
    Run(tmp_path).resume(fresh := ensemble(0, reverse))
    assert fresh["schedulers"][1].milestones == {7.5: 1, 2: 1}
    assert [train(fresh) for _ in range(3)] == [train(saved) for _ in range(3)]


def test_keep_training_leaves_a_list_of_modules(tmp_path):
    run = Run(tmp_path, keep_training=1)
    for step in (1, 2):
        run.save(step, {"model": torch.nn.Linear(1, 1), **ensemble(step)})
    assert set(run.checkpoints()[0].items) == {"model", "members"}


def test_a_list_of_another_length_is_a_mismatch(tmp_path):
    Run(tmp_path).save(1, {"members": ensemble(1)["members"]})
    with pytest.raises(ValueError, match=r'state\["members"\]\[1\]: it was saved as a Sequential'):
        Run(tmp_path).resume({"members": ensemble(0)["members"][:1]})


def test_a_state_dict_is_no_state(tmp_path):
    with pytest.raises(TypeError, match=r"a dict of items .* not a state_dict\(\)"):
        Run(tmp_path).save(1, torch.nn.Linear(1, 1).state_dict())


def test_a_loader_that_keeps_no_state_is_refused_with_the_remedy(tmp_path):
    plain = torch.utils.data.DataLoader(range(4))
    prepared = accelerate.data_loader.prepare_data_loader(plain)
    for loader, remedy in (plain, "StatefulDataLoader"), (prepared, "use_stateful_dataloader=True"):
        for state in {"data": loader}, {"data": [loader]}:
            with pytest.raises(TypeError, match=rf'state\["data"\].* keeps no state.*{remedy}'):
                Run(tmp_path).resume(state)
            with pytest.raises(TypeError, match=rf'state\["data"\].* keeps no state.*{remedy}'):
                Run(tmp_path).save(1, state)


def config(rate):
    made = OmegaConf.create(
        {
            "rate": rate,
            "net": {"rate": "${rate}", "sizes": [1] * rate},
            "later": "???",
            "bad": "${no}",
        }
    )
    OmegaConf.set_struct(made, True)
    OmegaConf.set_readonly(made, True)
    return made


def test_a_config_is_updated_in_place_and_keeps_its_interpolations(tmp_path):
    saved = Run(tmp_path).save(1, {"config": config(2), "part": config(2).net})
    Run(tmp_path).resume({"config": (live := config(1))})
    assert OmegaConf.to_container(live) == OmegaConf.to_container(config(2))
    part = saved.load("part")
    assert part == {"rate": 2, "sizes": [1, 1]}
    assert OmegaConf.is_struct(part) and OmegaConf.is_readonly(part)


@pytest.mark.parametrize("text", [r"\${oc.env:HOME}", r"a\\\${oc.env:HOME}\b"])
def test_the_text_of_a_config_calls_no_resolver(tmp_path, text):
    original = OmegaConf.create({"note": text, "notes": [text]})
    saved = Run(tmp_path).save(1, {"config": original})
    Run(tmp_path).resume({"config": (live := OmegaConf.create({"note": ""}))})
    for each in live, saved.load("config"):
        assert each.note == each.notes[0] == original.note and "${oc.env:HOME}" in each.note


def test_a_parameter_in_a_deque_stays_the_one_that_is_trained(tmp_path):
    Run(tmp_path).save(1, {"x": collections.deque([torch.nn.Parameter(torch.ones(1))])})
    live = torch.nn.Parameter(torch.zeros(1))
    Run(tmp_path).resume(state := {"x": collections.deque([live])})
    assert state["x"][0] is live and live.item() == 1
