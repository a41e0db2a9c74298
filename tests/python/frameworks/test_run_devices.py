"""What a resume puts back on devices: generators, and the tensors that objects hold."""

import subprocess
import sys
from types import SimpleNamespace

import libckpt
import torch
from diffusers.training_utils import EMAModel
from libckpt import Run
from torch import nn


class Generator:
    """Stands for one of CUDA's. Its state is one byte."""

    state = 0

    def manual_seed(self, seed):
        self.state = seed

    def set_state(self, state):
        self.state = state.item()


def test_a_queued_seed_does_not_undo_the_resume(monkeypatch):
    # All but the driver is torch's own: the queue, and the order in which it is run.
    generator = Generator()
    stand_ins = {
        "_initialized": False,
        "_queued_calls": [],
        "_lazy_seed_tracker": type(torch.cuda._lazy_seed_tracker)(),
        "_cudart": SimpleNamespace(),
        "default_generators": (generator,),
        "device_count": lambda: 1,
    }
    for name, value in stand_ins.items():
        monkeypatch.setattr(torch.cuda, name, value)
    monkeypatch.setattr(torch.cuda.random, "device_count", lambda: 1)
    for name in ("_cuda_getDeviceCount", "_cuda_init"):
        monkeypatch.setattr(torch._C, name, lambda: 1, raising=False)
    state = libckpt.rng.state_dict()

    torch.manual_seed(3)
    libckpt.rng.load_state_dict(state)
    assert not torch.cuda.is_initialized()  # A job without CUDA stays without.
    state["torch"]["cuda"] = [bytes([7])]
    libckpt.rng.load_state_dict(state)
    torch.cuda.init()  # As model.cuda() does.
    assert generator.state == 7


def test_the_tensors_of_an_average_return_to_its_device(tmp_path, device):
    saved, live = (EMAModel(nn.Linear(2, 3).parameters()) for _ in range(2))
    live.shadow_params[0] = live.shadow_params[0].to(device)
    Run(tmp_path).save(1, {"ema": saved})
    Run(tmp_path).resume({"ema": live})
    assert [each.device.type for each in live.shadow_params] == [device, "cpu"]
    assert [each.tolist() for each in live.shadow_params] == [
        each.tolist() for each in saved.shadow_params
    ]


def test_a_tensor_rate_returns_to_its_device(tmp_path, device):
    def build():
        optimizer = torch.optim.SGD(nn.Linear(2, 3).parameters(), torch.tensor(0.5).to(device))
        return {"optimizer": optimizer, "scheduler": torch.optim.lr_scheduler.StepLR(optimizer, 1)}

    Run(tmp_path).save(1, build())
    Run(tmp_path).resume(state := build())
    rates = state["optimizer"].param_groups[0]["lr"], state["scheduler"].base_lrs[0]
    assert [(each.device.type, each.item()) for each in rates] == [(device, 0.5)] * 2


class Remembering(nn.Module):
    def __init__(self, seen):
        super().__init__()
        self.seen = seen

    def get_extra_state(self):
        return {"seen": self.seen}

    def set_extra_state(self, state):
        self.seen = state["seen"]


def test_extra_state_returns_to_its_device(tmp_path, device):
    Run(tmp_path).save(1, {"model": Remembering(torch.ones(3))})
    Run(tmp_path).resume({"model": (model := Remembering(torch.zeros(1).to(device)))})
    assert (model.seen.device.type, model.seen.tolist()) == (device, [1, 1, 1])


def test_a_twin_on_the_meta_device_does_not_swallow_the_values(tmp_path):
    saved, live = (EMAModel(nn.Linear(2, 3, device=each).parameters()) for each in ("cpu", "meta"))
    Run(tmp_path).save(1, {"ema": saved})
    Run(tmp_path).resume({"ema": live})
    torch.testing.assert_close(live.shadow_params, saved.shadow_params)


def test_a_jax_array_in_an_object_returns_to_its_device(tmp_path):
    script = """
import sys, jax, libckpt
jax.config.update("jax_num_cpu_devices", 2)
class Holder(dict):
    def state_dict(self): return dict(self)
    def load_state_dict(self, state): self.update(state)
second = jax.devices("cpu")[1]
libckpt.Run(sys.argv[1]).save(1, {"held": Holder(x=jax.numpy.ones(2))})
live = Holder(x=jax.device_put(jax.numpy.zeros(2), second))
libckpt.Run(sys.argv[1]).resume({"held": live})
assert live["x"].devices() == {second} and live["x"].tolist() == [1, 1]
"""
    subprocess.run([sys.executable, "-c", script, tmp_path], check=True)
