"""Builds simulated.cpp, and makes it torch's accelerator for the rest of the process."""

import ctypes
import hashlib
import os
import subprocess
from pathlib import Path
from types import ModuleType

import torch

NAME, DEVICES = "sim", 2
_SOURCE = Path(__file__).with_suffix(".cpp")
_library = None


def _build():
    """The result lies beside libckpt's own build, for as long as it is up to date."""
    key = hashlib.sha256(_SOURCE.read_bytes() + torch.__version__.encode()).hexdigest()[:12]
    built = Path(os.environ["CKPT_LIBRARY"]).resolve().with_name(f"simulated-{key}.so")
    if not built.exists():
        wheel, unfinished = Path(torch.__file__).parent, built.with_suffix(f".{os.getpid()}")
        command = [
            *("c++", "-std=c++20", "-O0", "-shared", "-fPIC", "-Wall", "-Wextra", "-Werror"),
            *(_SOURCE, "-o", unfinished, "-isystem", wheel / "include"),
            *("-L", wheel / "lib", "-ltorch_cpu", "-lc10"),
        ]
        subprocess.run(command, check=True)
        unfinished.replace(built)
    return built


def _device_module():
    """What torch.cuda is to CUDA. The state of each generator is just kept."""
    module, states = ModuleType(NAME), [torch.zeros(4, dtype=torch.uint8) for _ in range(DEVICES)]

    def manual_seed_all(seed):
        for index, state in enumerate(states):
            state.fill_((seed + index) % 256)

    vars(module).update(
        is_available=lambda: True,
        is_initialized=lambda: True,
        _is_in_bad_fork=lambda: False,
        device_count=lambda: DEVICES,
        current_device=torch.accelerator.current_device_index,
        device=lambda where: torch.accelerator.device_index(getattr(where, "index", where)),
        current_stream=torch.accelerator.current_stream,
        stream=lambda stream: stream,
        synchronize=torch.accelerator.synchronize,
        manual_seed_all=manual_seed_all,
        get_rng_state=lambda device: states[device.index].clone(),
        set_rng_state=lambda state, device: states[device.index].copy_(state),
    )
    return module


def install():
    global _library
    _library = ctypes.CDLL(str(_build()))
    _library.simulated_counter.restype = ctypes.POINTER(ctypes.c_int64)
    torch.utils.rename_privateuse1_backend(NAME)
    torch._register_device_module(NAME, _device_module())
    _library.simulated_register()


def is_installed():
    return _library is not None


def counter(name):
    """One of the device's counts or switches, whose `value` may be read and set."""
    return _library.simulated_counter(name.encode()).contents


def hold(held):
    _library.simulated_hold(held)
