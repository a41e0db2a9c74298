"""keep_training spares what was trained, whatever its item is named."""

import libckpt
import torch
from libckpt.torch import load_file
from torch.nn import Linear, Parameter


def new_state(model="model"):
    critic = Linear(2, 1).requires_grad_(False)  # Frozen just now, as in a GAN.
    return {
        model: Linear(2, 2),
        "head": Linear(2, 1),
        "temperature": {"log": Parameter(torch.ones(1))},
        "critic": critic,
        "teacher": Linear(2, 2).requires_grad_(False),
        "optimizer": torch.optim.SGD(critic.parameters()),
    }


def stripped(folder, state, **options):
    run = libckpt.Run(folder, keep_training=1, **options)
    run.save(1, state)
    run.save(2, state)
    return run.checkpoints()[0]


def test_a_strip_keeps_trained_items_and_the_export_is_still_the_model(tmp_path):
    first = stripped(tmp_path / "out", state := new_state("model_a"))
    assert set(first.items) == {"model_a", "head", "temperature", "critic"}
    assert torch.equal(first.load("head")["weight"], state["head"].weight)
    release = first.export(tmp_path / "release")
    assert torch.equal(load_file(release)["weight"], state["model_a"].weight)


def test_the_weights_option_still_decides(tmp_path):
    assert stripped(tmp_path, new_state(), weights=["model"]).items == ("model",)


def test_a_fallback_leaves_a_trained_item_alone(tmp_path):
    source = libckpt.Run(tmp_path / "source").save(1, saved := new_state())
    state = new_state()
    before = state["head"].weight.clone()
    libckpt.Run(tmp_path / "next").resume(state, fallback=source)
    assert torch.equal(state["model"].weight, saved["model"].weight)
    assert torch.equal(state["head"].weight, before)
