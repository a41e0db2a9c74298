"""The compression jobs, on the real weights of GPT-2."""

import zlib
from pathlib import Path

import huggingface_hub
import libckpt.torch
import safetensors.torch
import torch
import zstandard
from contestants import Cost, timed
from workloads import Tensors

COMPRESS = "compress two blocks"
CKPTZ, ZLIB = "libckpt (.ckptz)", "zlib level 1"
SIZE_TARGETS = {torch.bfloat16: 0.68, torch.float32: 0.85}


def real_gpt2() -> Tensors:
    """Without the attention masks in its file, which would flatter any compressor."""
    path = huggingface_hub.hf_hub_download("openai-community/gpt2", "model.safetensors")
    tensors = safetensors.torch.load_file(path)
    return {name: tensor for name, tensor in tensors.items() if not name.endswith(".attn.bias")}


def fractions_kept(tensors: Tensors, folder: Path) -> tuple[float, float]:
    """The size as .ckptz, and under zstd -3, over the plain size."""
    plain = libckpt.torch.save(tensors)
    libckpt.torch.save_file(tensors, folder / "model.ckptz")
    ours = (folder / "model.ckptz").stat().st_size
    return ours / len(plain), len(zstandard.compress(plain, 3)) / len(plain)


def ckptz_turn(tensors: Tensors, folder: Path) -> dict[str, Cost]:
    return {COMPRESS: timed(libckpt.torch.save_file, tensors, folder / "model.ckptz")}


def zlib_turn(plain: bytes, _folder: Path) -> dict[str, Cost]:
    return {COMPRESS: timed(zlib.compress, plain, 1)}
