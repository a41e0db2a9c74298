"""Random generators as objects with `state_dict()`: the global ones, and the user's own."""

from __future__ import annotations

import random
import sys
from collections.abc import Callable, Mapping
from dataclasses import dataclass
from typing import Any

import numpy as np

from .._native import logger


@dataclass(frozen=True)
class Generator:
    """One generator, under the method names that every other item has."""

    state_dict: Callable[[], Any]
    load_state_dict: Callable[[Any], object]


def as_generator(value: object) -> Generator | None:
    """Wraps `value` if it is a Python, NumPy or torch generator."""
    if isinstance(value, random.Random):
        return Generator(value.getstate, value.setstate)
    if isinstance(value, np.random.RandomState):
        return Generator(lambda: value.get_state(legacy=False), value.set_state)
    if isinstance(value, np.random.Generator):
        return as_generator(value.bit_generator)
    if isinstance(value, np.random.BitGenerator):
        return Generator(lambda: value.state, lambda state: setattr(value, "state", state))
    if (torch := sys.modules.get("torch")) and isinstance(value, torch.Generator):
        return Generator(
            lambda: _to_bytes(value.get_state()),
            lambda state: value.set_state(_to_tensor(torch, state)),
        )
    return None


class GlobalGenerators:
    """The global generators of Python and NumPy, and of torch and Paddle if they are imported.

    Put `libckpt.rng` in a state. An accelerator's are included once torch has initialised it,
    and a resume initialises it to restore them.
    """

    def state_dict(self) -> dict[str, Any]:
        """The generators' states, which hold no framework's tensors."""
        state = {"python": random.getstate(), "numpy": np.random.get_state(legacy=False)}
        for name, (capture, _) in _FRAMEWORKS.items():
            if framework := sys.modules.get(name):
                state[name] = capture(framework)
        return state

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Puts the generators back as `state_dict()` found them."""
        random.setstate(state["python"])
        np.random.set_state(state["numpy"])
        for name, (_, restore) in _FRAMEWORKS.items():
            if name in state and name in sys.modules:
                restore(sys.modules[name], state[name])
            elif name in state:
                logger.warning("%s is not imported, so its generators were not restored", name)

    def __repr__(self) -> str:
        return "libckpt.rng"


def _to_bytes(tensor: Any) -> bytes:
    return bytes(tensor.numpy())


def _to_tensor(torch: Any, state: bytes) -> Any:
    return torch.frombuffer(bytearray(state), dtype=torch.uint8)


def _accelerator_kinds(torch: Any) -> list[str]:
    """CUDA, which is always stored, and whatever else this torch was built for."""
    try:
        built = torch.accelerator.current_accelerator()
    except (AttributeError, RuntimeError):  # It came with torch 2.6, which raises if it has none.
        built = None
    return ["cuda"] if built is None or built.type == "cuda" else ["cuda", built.type]


def _device_count(module: Any) -> int:
    """Of the devices that have generators."""
    return int(module.device_count()) if hasattr(module, "get_rng_state") else 0


def _capture_torch(torch: Any) -> dict[str, Any]:
    state: dict[str, Any] = {"cpu": _to_bytes(torch.get_rng_state())}
    for kind in _accelerator_kinds(torch):
        module: Any = getattr(torch, kind, None)
        in_use = not hasattr(module, "is_initialized") or module.is_initialized()
        devices = [torch.device(kind, i) for i in range(_device_count(module) if in_use else 0)]
        state[kind] = [_to_bytes(module.get_rng_state(each)) for each in devices]
    return state


def _restore_torch(torch: Any, state: Mapping[str, Any]) -> None:
    torch.set_rng_state(_to_tensor(torch, state["cpu"]))
    for kind, saved in state.items():
        if kind == "cpu" or not saved:
            continue
        module: Any = getattr(torch, kind, None) if kind in _accelerator_kinds(torch) else None
        usable = _usable(saved, _device_count(module), kind.upper())
        if usable and hasattr(module, "init"):
            # Until then torch only queues the states, and runs an earlier manual_seed() after them.
            module.init()
        for index, one in enumerate(usable):
            module.set_rng_state(_to_tensor(torch, one), torch.device(kind, index))


def _capture_paddle(paddle: Any) -> dict[str, Any]:
    """For each kind of device, the fields of its generators: integers, and a list of bytes."""
    return {
        _kind(device): [one.__getstate__() for one in paddle.get_rng_state(device)]
        for device in ("cpu", paddle.get_device())
    }


def _restore_paddle(paddle: Any, state: Mapping[str, Any]) -> None:
    devices = {_kind(device): device for device in ("cpu", paddle.get_device())}
    for kind, saved in state.items():
        generators = paddle.get_rng_state(devices[kind]) if kind in devices else []
        for index, fields in enumerate(_usable(saved, len(generators), f"Paddle {kind}")):
            # An instance that is already initialised would ignore __setstate__.
            state_class: Any = type(generators[index])
            generators[index] = state_class.__new__(state_class)
            generators[index].__setstate__(fields)
        if generators:
            paddle.set_rng_state(generators, devices[kind])


def _kind(device: str) -> str:
    return device.partition(":")[0]


def _usable(saved: list[Any], devices: int, kind: str) -> list[Any]:
    if len(saved) != devices:
        logger.warning(
            "generators were saved for %d %s devices, and there are %d; random numbers may differ",
            *(len(saved), kind, devices),
        )
    return saved[:devices]


_FRAMEWORKS = {
    "torch": (_capture_torch, _restore_torch),
    "paddle": (_capture_paddle, _restore_paddle),
}

rng = GlobalGenerators()
