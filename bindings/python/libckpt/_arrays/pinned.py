"""The pinned memory that C stages the tensors of torch's accelerators in."""

import torch

from .._native import logger

# A save or a load asks for up to this much for each file. Only snapshots are larger.
_MAX_SPARE_BYTES = 64 << 20
_WIDEST_ITEM = 8


class _Block:
    def __init__(self, size: int, pinned: bool) -> None:
        self.pinned, self.size = pinned, -(-size // _WIDEST_ITEM) * _WIDEST_ITEM
        with torch.inference_mode(False):  # Else only that mode could write to it.
            memory = torch.empty(self.size, dtype=torch.uint8, device="cpu", pin_memory=pinned)
        self.address: int = memory.data_ptr()
        self._views = {torch.uint8: memory}

    def view(self, dtype: torch.dtype) -> torch.Tensor:
        if dtype not in self._views:
            with torch.inference_mode(False):
                self._views[dtype] = self._views[torch.uint8].view(dtype)
        return self._views[dtype]


class Pool:
    """Pinning is slow, so the largest block is kept for the next call.

    Threads share it without a lock, which a fork or a finalizer could find taken.
    """

    def __init__(self) -> None:
        self._lent: dict[int, _Block] = {}
        self._spare: dict[None, _Block] = {}
        self._max_spare_bytes = _MAX_SPARE_BYTES
        self._has_warned = False

    def allocate(self, size: int) -> int:
        """The address of a block, which is pageable if no more can be pinned."""
        block = self._spare.pop(None, None)
        if block and block.size < size:
            self._spare[None], block = block, None
        block = block or self._new(size)
        self._lent[block.address] = block
        return block.address

    def release(self, address: int) -> None:
        block, spare = self._lent.pop(address), self._spare.get(None)
        if block.pinned and (spare.size if spare else 0) < block.size <= self._max_spare_bytes:
            self._spare[None] = block

    def find(self, address: int, dtype: torch.dtype) -> tuple[torch.Tensor, int] | None:
        """The pinned block that has an aligned element at `address`, and that element's index."""
        for block in list(self._lent.values()):
            if 0 <= address - block.address < block.size:
                index, misaligned = divmod(address - block.address, dtype.itemsize)
                return (block.view(dtype), index) if block.pinned and not misaligned else None
        return None

    def _new(self, size: int) -> _Block:
        try:
            return _Block(size, pinned=True)
        except RuntimeError as error:
            if not self._has_warned:
                self._has_warned = True
                reason = str(error).partition("\n")[0]
                logger.warning("%d bytes cannot be pinned, so copies will block: %s", size, reason)
        return _Block(size, pinned=False)


pool = Pool()
