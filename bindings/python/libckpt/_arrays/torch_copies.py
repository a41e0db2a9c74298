"""Blocking copies between a part of a torch tensor and a buffer, on any device."""

import torch

from .._native import Bytes
from .staged import Index

# The others may keep hold of a host tensor, or want one that torch has allocated.
_DIRECT = ("cuda", "xpu")


def is_plain(tensor: torch.Tensor) -> bool:
    """Whether its memory holds its values, and not their conjugates or negatives."""
    return not tensor.is_conj() and not tensor.is_neg()


def copy_out(tensor: torch.Tensor, index: Index, buffer: Bytes) -> None:
    part = tensor[index]
    _over(buffer, part).copy_(part if _is_direct(part) else part.cpu())


def copy_in(tensor: torch.Tensor, index: Index, buffer: Bytes) -> None:
    with torch.inference_mode(tensor.is_inference()):
        part = tensor[index]
        host = _over(buffer, part)
        part.copy_(host if _is_direct(part) else host.clone().to(part.device))


def _over(buffer: Bytes, like: torch.Tensor) -> torch.Tensor:
    return torch.from_numpy(buffer).view(like.dtype).view(like.shape)


def _is_direct(part: torch.Tensor) -> bool:
    kind = part.device.type
    return kind == "cpu" or (kind in _DIRECT and is_plain(part))
