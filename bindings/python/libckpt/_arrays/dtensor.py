"""A DTensor as a block: which part of the whole this rank holds. Nothing here communicates."""

import itertools
import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch
from torch.distributed.tensor import DTensor, Replicate, Shard

from .._native import Block
from .._native.errors import invalid, unsupported

_Spans = list[range]  # Indexes along one dimension of the whole, in the order that a rank has them.


class Layout(NamedTuple):
    """How a tensor of `shape` is spread over a mesh."""

    mesh: Any
    placements: Sequence[Any]
    shape: Sequence[int]
    offloaded: bool = False  # The blocks are on the host, though the mesh is another device's.

    @classmethod
    def like(cls, tensor: Any, shape: Sequence[int]) -> "Layout":
        """The layout of `tensor` if it has this `shape`, and otherwise replicated over its mesh."""
        mesh, same = tensor.device_mesh, tuple(tensor.shape) == tuple(shape)
        placements = tensor.placements if same else [Replicate()] * mesh.ndim
        offloaded = mesh.device_type != "cpu" and tensor._local_tensor.is_cpu
        return cls(mesh, placements, tuple(shape), offloaded)

    def local_block(self) -> tuple[list[int], list[int], bool]:
        """The start and shape of this rank's block, and whether another rank saves it."""
        coordinate = self.mesh.get_coordinate()
        if coordinate is None:
            return [0] * len(self.shape), [0] * len(self.shape), False
        held, replica = [[range(size)] for size in self.shape], False
        for placement, index, count in zip(
            self.placements, coordinate, self.mesh.shape, strict=True
        ):
            if isinstance(placement, Replicate):
                replica = replica or index > 0
            elif isinstance(placement, Shard) or hasattr(placement, "split_factor"):
                factor = int(getattr(placement, "split_factor", 1))
                pieces = (_chunk(held[placement.dim], each, factor) for each in range(factor))
                held[placement.dim] = [s for each in pieces for s in _chunk(each, index, count)]
            else:
                raise unsupported(
                    f"a DTensor placed as {placement!r} does not hold its values yet; "
                    "redistribute() it to Shard or Replicate"
                )
        start = [spans[0].start if spans else 0 for spans in held]
        shape = [sum(map(len, spans)) for spans in held]
        if math.prod(shape) and not all(map(_is_contiguous, held)):
            raise unsupported(
                f"a DTensor placed as {tuple(self.placements)} gives this rank separate pieces; "
                "redistribute() it to Shard or Replicate"
            )
        return start, shape, replica

    def wrap(self, local: Any) -> Any:
        """The DTensor that has `local` for this rank's block."""
        whole = torch.empty(self.shape, device="meta")
        # from_local() moves all but a meta tensor to the mesh's device, which may have no room.
        given = local.to("meta") if self.offloaded else local
        result = DTensor.from_local(
            given, self.mesh, self.placements, shape=whole.shape, stride=whole.stride()
        )
        if not self.offloaded:
            return result
        if self.mesh.get_coordinate() is None:  # torch's form for a rank outside the mesh.
            local = local.new_empty(0)
        return DTensor(local, result._spec, requires_grad=False)  # As FSDP2 makes its own.


def _chunk(spans: _Spans, index: int, count: int) -> _Spans:
    """Cuts as torch.chunk() does: equal pieces, until a short one and then empty ones."""
    size = -(-sum(map(len, spans)) // count)
    begin, kept = index * size, []
    for span in spans:
        if part := span[max(begin, 0) : max(begin + size, 0)]:
            kept.append(part)
        begin -= len(span)
    return kept


def _is_contiguous(spans: _Spans) -> bool:
    return all(left.stop == right.start for left, right in itertools.pairwise(spans))


def split(tensor: Any) -> tuple[Any, Block]:
    """The plain tensor that this rank holds of a DTensor, and where it lies in the whole."""
    start, shape, replica = Layout.like(tensor, tensor.shape).local_block()
    local = tensor._local_tensor  # to_local() would go through autograd.
    if hasattr(local, "wait"):  # The result of a redistribute() may still be in transit.
        local = local.wait()
    if list(local.shape) != shape:
        if local.numel() or math.prod(shape) or not shape:
            raise invalid(
                f"the DTensor holds {list(local.shape)} on this rank, where its placements call "
                f"for {shape}; give from_local() the shape and stride of an uneven one"
            )
        local = local.reshape(shape)  # torch may give an empty block another shape.
    return local, Block(list(tensor.shape), start, replica)
