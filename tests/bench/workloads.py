"""The tensors that the benchmark moves."""

from collections.abc import Iterator

import torch

Tensors = dict[str, torch.Tensor]


def _gpt2_shapes(width: int) -> Iterator[tuple[str, tuple[int, ...]]]:
    yield "wte.weight", (50257, width)
    yield "wpe.weight", (1024, width)
    block = {
        "ln_1": (width,),
        "attn.c_attn": (width, 3 * width),
        "attn.c_proj": (width, width),
        "ln_2": (width,),
        "mlp.c_fc": (width, 4 * width),
        "mlp.c_proj": (4 * width, width),
    }
    layers = {f"h.{i}.{name}": shape for i in range(12) for name, shape in block.items()}
    for name, shape in (layers | {"ln_f": (width,)}).items():
        yield f"{name}.weight", shape
        yield f"{name}.bias", shape[-1:]


def gpt2(shrink: int = 1) -> Tensors:
    """GPT-2 small in F32, `shrink` times narrower than the real one."""
    generator = torch.Generator().manual_seed(0)
    shapes = _gpt2_shapes(max(1, 768 // shrink))
    return {name: torch.randn(shape, generator=generator) for name, shape in shapes}


def gpt2_with_adam(shrink: int = 1) -> Tensors:
    """The same with both Adam moments."""
    return {
        f"{part}.{name}": tensor
        for part in ("model", "exp_avg", "exp_avg_sq")
        for name, tensor in gpt2(shrink).items()
    }


def many_small(shrink: int) -> Tensors:
    """100,000 tensors of 256 bytes, named like those of a large mixture of experts."""
    return {
        f"model.layers.{i // 1000}.mlp.experts.{i % 1000}.weight": torch.randn(8, 8)
        for i in range(100_000 // shrink)
    }
