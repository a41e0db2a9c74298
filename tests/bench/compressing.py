"""The compression jobs, on the real weights of GPT-2."""

import os
import zlib
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

import huggingface_hub
import libckpt.torch
import safetensors.torch
import torch
import zstandard
from contestants import Cost, InProcess, bytes_of, cache, sync
from workloads import Tensors

DTYPES = {"BF16": torch.bfloat16, "F32": torch.float32}
SIZE_TARGETS = {"BF16": 0.68, "F32": 0.85}
COMPRESS = {dtype: f"compress {dtype}" for dtype in DTYPES}
DECOMPRESS = {dtype: f"decompress {dtype}" for dtype in DTYPES}
CKPTZ, ZIPNN, ZSTD, ZLIB = "libckpt (.ckptz)", "ZipNN", "zstd -3", "zlib level 1"
CKPTZ_ALONE = f"{CKPTZ}, one thread"

Coder = Callable[[memoryview], bytes]


@dataclass
class Ckptz(InProcess):
    threads: int | None = None

    def write(self, folder: Path) -> None:
        with _libckpt_threads(self.threads):
            libckpt.torch.save_file(self.tensors, folder / "model.ckptz")

    def read(self, folder: Path) -> None:
        with _libckpt_threads(self.threads):
            libckpt.restore(self.tensors, folder / "model.ckptz")


@dataclass
class Codec(InProcess):
    """A library that knows only bytes. Each tensor is one frame, in a file with no header."""

    compress: Coder
    decompress: Coder
    sources: Tensors = field(default_factory=dict, init=False)
    frame_sizes: list[int] = field(default_factory=list, init=False)

    def save(self, folder: Path) -> Cost:
        # ZipNN scrambles its input. The copy that this forces on its users is not timed.
        self.sources = {name: tensor.clone() for name, tensor in self.tensors.items()}
        return super().save(folder)

    def write(self, folder: Path) -> None:
        with (folder / "frames").open("wb") as file:
            self.frame_sizes = [
                file.write(self.compress(bytes_of(tensor))) for tensor in self.sources.values()
            ]
        sync(folder)

    def read(self, folder: Path) -> None:
        with (folder / "frames").open("rb") as file:
            for tensor, size in zip(self.tensors.values(), self.frame_sizes, strict=True):
                bytes_of(tensor)[:] = self.decompress(memoryview(file.read(size)))


def real_gpt2(dtype: str) -> Tensors:
    """Without the attention masks in its file, which would flatter any compressor."""
    path = huggingface_hub.hf_hub_download("openai-community/gpt2", "model.safetensors")
    return {
        name: tensor.to(DTYPES[dtype], copy=True)
        for name, tensor in safetensors.torch.load_file(path).items()
        if not name.endswith(".attn.bias")
    }


def fractions_kept(tensors: Tensors, folder: Path) -> dict[str, float]:
    """Each compressor's size over the plain size."""
    plain = sum(tensor.nbytes for tensor in tensors.values())
    fractions = {}
    for name, make in {CKPTZ: Ckptz, ZIPNN: _zipnn, ZSTD: _zstd}.items():
        make(tensors).save(folder)
        (path,) = folder.iterdir()
        fractions[name] = path.stat().st_size / plain
        path.unlink()
    return fractions


def compressors(tensors: Tensors) -> dict[str, InProcess]:
    """On two blocks of the model, since zlib would take minutes over all of it."""
    blocks = {name: t for name, t in tensors.items() if name.startswith(("h.0.", "h.1."))}
    return {
        CKPTZ: Ckptz(blocks),
        ZIPNN: _zipnn(blocks),
        ZSTD: _zstd(blocks),
        CKPTZ_ALONE: Ckptz(blocks, threads=1),
        f"{ZIPNN}, one thread": _zipnn(blocks, threads=1),
        f"{ZSTD}, one thread": _zstd(blocks, workers=0),
        ZLIB: Codec(blocks, partial(zlib.compress, level=1), zlib.decompress),
    }


def round_trip(compressor: InProcess, dtype: str, folder: Path) -> dict[str, Cost]:
    costs = {COMPRESS[dtype]: compressor.save(folder)}
    cache(folder)
    costs[DECOMPRESS[dtype]] = compressor.load(folder)
    return costs


def _zipnn(tensors: Tensors, threads: int = 0) -> Codec:
    """0 threads means one for each CPU."""
    import zipnn  # Here, so that the other parts do without it.

    (dtype,) = {str(tensor.dtype).removeprefix("torch.") for tensor in tensors.values()}
    codec = zipnn.ZipNN(bytearray_dtype=dtype, threads=threads)
    return Codec(tensors, codec.compress, codec.decompress)


def _zstd(tensors: Tensors, workers: int = -1) -> Codec:
    """-1 workers means one for each CPU, and 0 the calling thread. Only compressing has them."""
    compressor = zstandard.ZstdCompressor(level=3, threads=workers)
    return Codec(tensors, compressor.compress, zstandard.ZstdDecompressor().decompress)


@contextmanager
def _libckpt_threads(count: int | None) -> Iterator[None]:
    """None leaves libckpt its default."""
    if count is None:
        yield
        return
    before = os.environ.get("CKPT_THREADS")
    os.environ["CKPT_THREADS"] = str(count)
    try:
        yield
    finally:
        del os.environ["CKPT_THREADS"]
        if before is not None:
            os.environ["CKPT_THREADS"] = before
