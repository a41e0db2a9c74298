"""Run(incremental=True) with torch and Paddle: what is frozen, and that it is not believed."""

import copy
import shutil
import subprocess

import libckpt
import pytest
import safetensors.torch
import torch
import torch.distributed as dist
import torch.distributed.checkpoint as dcp
from incremental_support import shard_mates, shared, space
from libckpt import Run
from libckpt.dcp import StorageWriter
from ranks import launch
from torch import nn
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from trainer_support import assert_same, gpt2, lora, model_in, mostly_frozen

BASE = {"0.weight", "0.bias", "1.weight", "1.bias"}
WAYS = {"blocking": {}, "copied": {"wait": False}, "borrowed": {"wait": False, "copy": False}}


def build(seed=0):
    """The frozen norm still gathers statistics."""
    torch.manual_seed(seed)
    base = nn.Sequential(nn.Linear(2048, 256), nn.BatchNorm1d(256)).requires_grad_(False)
    model = nn.Sequential(*base, nn.Dropout(), nn.Linear(256, 1))
    optimizer = torch.optim.Adam(model.parameters())
    return {"model": model, "optimizer": optimizer, "rng": torch.default_generator}


def learn(state):
    state["model"](torch.randn(4, 2048)).square().mean().backward()
    state["optimizer"].step()
    state["optimizer"].zero_grad()


def train(folder, state, last, **how):
    with Run(folder, incremental=True) as run:
        found = run.resume(state)
        for step in range(found.step + 1 if found else 1, last + 1):
            learn(state)
            run.save(step, state, **how)
        return run.checkpoints()


def save_twice(folder, state, change):
    with Run(folder, incremental=True) as run:
        first = run.save(1, state)
        with torch.no_grad():
            change()
        return run.save(2, state), first


@pytest.mark.parametrize("how", WAYS.values(), ids=WAYS)
def test_ten_checkpoints_take_little_more_space_than_one(memory, how):
    train(memory, build(), 5, **how)
    resumed, undisturbed = build(1), build()
    for _ in range(10):
        learn(undisturbed)
    saved = train(memory, resumed, 10, **how)
    assert_same(resumed["model"], undisturbed["model"])
    assert_same(saved[-1].load("model"), undisturbed["model"])
    assert shared(saved[-1], saved[0]) == BASE
    assert space(memory) < 1.2 * space(saved[0].path)


@pytest.mark.parametrize("how", WAYS.values(), ids=WAYS)
@pytest.mark.parametrize("element", [0, 300_001, -1])
def test_a_frozen_tensor_that_changes_by_one_bit_is_saved(memory, how, element):
    state = build()
    before = copy.deepcopy(state["model"])
    with Run(memory, incremental=True) as run:
        run.save(1, state)
        state["model"][0].weight.numpy().view("u4").reshape(-1)[element] ^= 1  # torch is not told.
        run.save(2, state, **how)
        first, second = run.checkpoints()
    assert_same(first.load("model"), before)
    assert_same(second.load("model"), state["model"])
    assert not second.load("model")["0.weight"].equal(before[0].weight)


def test_the_marks_do_nothing_in_an_ordinary_run(tmp_path):
    assert (Run(tmp_path).save(1, build()).path / "model.safetensors").exists()


def test_each_checkpoint_is_a_whole_folder(memory, tmp_path):
    state = build()
    first, second = train(memory, state, 2)
    subprocess.run(["cp", "-r", second.path, tmp_path / "copy"], check=True)
    subprocess.run(["rm", "-r", first.path], check=True)
    for folder in second.path, tmp_path / "copy":
        assert_same(libckpt.Checkpoint(folder).load("model"), state["model"])
        shards = map(safetensors.torch.load_file, folder.glob("model-*.safetensors"))
        assert_same({name: each[name] for each in shards for name in each}, state["model"])


def test_from_pretrained_loads_a_checkpoint_and_an_export(memory):
    model = mostly_frozen()
    norm = model.transformer.ln_f
    second, first = save_twice(memory / "run", {"model": model}, lambda: norm.bias.add_(1))
    assert {"transformer.wte.weight", "lm_head.weight"} < shared(second, first)
    shutil.rmtree(first.path)
    assert_same(model_in(second.path), model)
    assert_same(model_in(second.export(memory / "export")), model)


def test_the_base_of_a_peft_model_is_shared(memory):
    import peft

    model = lora()
    adapter = {name: each for name, each in model.named_parameters() if "lora_" in name}
    second, first = save_twice(
        memory / "run", {"model": model}, lambda: [each.add_(1) for each in adapter.values()]
    )
    assert shared(second, first) == model.state_dict().keys() - adapter.keys()
    assert_same(peft.PeftModel.from_pretrained(gpt2(), second.export(memory / "export")), model)


@pytest.mark.parametrize("resumes", [True, False])
@pytest.mark.parametrize("layout", [torch.contiguous_format, torch.channels_last])
def test_an_average_inside_the_model_does_not_spoil_the_rest(memory, resumes, layout):
    torch.manual_seed(0)
    model = nn.ModuleDict({name: nn.Conv2d(8, 8, 3, bias=False) for name in ("base", "ema", "net")})
    model.to(memory_format=layout).requires_grad_(False).net.requires_grad_(True)
    with Run(memory, incremental=True) as run:
        if resumes:
            run.resume({"model": model})
        for step in range(1, 4):
            model.ema.weight.data.lerp_(model.net.weight.data, 1e-4)
            run.save(step, {"model": model})
        saved = run.checkpoints()
    assert shared(saved[2], saved[0 if resumes else 1]) == {"base.weight"}


def test_a_base_that_is_loaded_late_is_shared_again(memory):
    state = build()
    with Run(memory, incremental=True) as run:
        run.resume(state)
        state["model"].load_state_dict(build(1)["model"].state_dict())
        saved = [run.save(step, state) for step in range(3)]
    assert shared(saved[2], saved[1]) >= BASE == shard_mates(saved[2], "0.weight")


def test_one_change_to_a_small_parameter_has_the_base_written_once(memory):
    state = build()
    with Run(memory, incremental=True) as run:
        run.save(0, state)
        state["model"][0].bias.add_(1)
        saved = [run.save(step, state) for step in range(1, 4)]
    assert shared(saved[2], saved[0]) >= BASE - {"0.bias"}
    assert_same(saved[2].load("model"), state["model"])


def test_wrappers_strides_scales_and_extra_state_are_seen_through(memory):
    class Quantised(nn.Linear):
        def _save_to_state_dict(self, destination, prefix, keep_vars):
            super()._save_to_state_dict(destination, prefix, keep_vars)
            destination[prefix + "weight.absmax"] = self.weight.abs().max()
            destination[prefix + "note"] = "makes it a tree"

    base, head = Quantised(4, 6).requires_grad_(False), nn.Linear(6, 1)
    base.weight.data = torch.randn(4, 12).T[::2]
    model = torch.compile(nn.Sequential(torch.compile(base), head))
    second, first = save_twice(memory, {"model": model}, lambda: head.bias.add_(1))
    assert shared(second, first) == {"0.weight", "0.weight.absmax", "0.bias"}
    assert second.load("model")["0.note"] == "makes it a tree"


def test_a_module_inside_another_object_is_found(memory):
    class Agent:
        def __init__(self):
            self.net, self.steps = build()["model"], 0

        def state_dict(self):
            return {"steps": self.steps, "policy": self.net.state_dict()}

        def load_state_dict(self, saved):
            self.steps = saved["steps"]

    agent = Agent()
    second, first = save_twice(memory, {"model": agent}, lambda: setattr(agent, "steps", 1))
    assert shared(second, first) == {f"policy.{name}" for name in BASE}
    assert second.load("model")["steps"] == 1


def test_tensors_on_a_device_are_shared_and_compared(memory, device):
    model = nn.Sequential(nn.Linear(4, 4).requires_grad_(False), nn.Linear(4, 1)).to(device)
    second, first = save_twice(memory, {"model": model}, lambda: model[1].bias.add_(1))
    assert shared(second, first) == {"0.weight", "0.bias"}
    model[0].bias.add_(1)
    assert_same(Run(memory, incremental=True).save(3, {"model": model}).load("model"), model.cpu())


def test_trainable_still_leaves_the_base_out(memory):
    state = build()
    model, state["model"] = state["model"], libckpt.trainable(state["model"])
    second, _ = save_twice(memory, state, lambda: model[3].bias.add_(1))
    assert BASE.isdisjoint(second.load("model"))
    resumed = build()["model"]
    Run(memory).resume({"model": libckpt.trainable(resumed)})
    assert_same(resumed, model)


@pytest.mark.filterwarnings("ignore:torch.distributed is disabled")
def test_dcp_shares_an_item_that_has_not_changed(memory):
    run, base = Run(memory, incremental=True), build()["model"].state_dict()
    for step in 1, 2:
        state = {"base": base, "model": {"head": torch.full([4], step)}}
        dcp.save(state, storage_writer=StorageWriter(run, step), no_dist=True)
    assert space(memory) < 1.2 * space(memory / "checkpoint-1")


def test_paddles_statistics_and_averages_are_not_frozen(memory):
    import paddle

    paddle.seed(0)
    layers = paddle.nn.Linear(4, 4), paddle.nn.BatchNorm1D(4), paddle.nn.Linear(4, 4)
    model = paddle.nn.Sequential(*layers)
    for each in model.parameters():
        each.stop_gradient = True
    run = Run(memory, incremental=True)
    first = run.save(1, {"model": model})
    assert shard_mates(first, "0.weight") == BASE | {"2.weight", "2.bias"}
    for step in 2, 3:
        model(paddle.randn([5, 4]))
        model[2].weight.set_value(model[2].weight * 0.999)
        run.save(step, {"model": model})
    assert shared(run.latest(), run.checkpoints()[1]) == BASE | {"2.bias"}


def save_on_ranks(folder):
    state = build()
    state["model"] = nn.parallel.DistributedDataParallel(state["model"])
    saved = train(folder / "ddp", state, 2)
    names = shared(saved[1], saved[0])

    model = fully_shard(build()["model"], mesh=init_device_mesh("cpu", (2,)))
    with Run(folder / "fsdp", incremental=True) as run:
        run.save(1, {"model": model})
        if dist.get_rank() == 1:  # Only this rank sees it move.
            model[0].weight._local_tensor.view(torch.int32)[0, 0] ^= 1
        run.save(2, {"model": model}, wait=False)
    return names


def test_ranks_share_what_they_replicate_and_save_a_bit_of_one_block(memory):
    assert launch(2, save_on_ranks, memory) == [BASE, BASE]
    saved = Run(memory / "fsdp").checkpoints()
    one, two = (each.load("model")["0.weight"].view(torch.int32) for each in saved)
    assert (one ^ two).nonzero().tolist() == [[128, 0]]
