"""Has torch, NumPy and Paddle write the samples that the C tests and the fuzz targets read.

Beside each group it puts what the framework itself reads from them, as safetensors.
"""

import argparse
import pickle
import zipfile
from pathlib import Path

import numpy as np
import paddle
import safetensors.numpy
import safetensors.torch
import torch

HERE = Path(__file__).parent / "files"


def make_torch():
    torch.manual_seed(0)
    flat, square = torch.randn(24), torch.randn(3, 4)
    weights = {"w": square, "tied": square, "t": torch.randn(3, 5).T, "head": flat[:6]}
    weights |= {"part": flat.view(4, 6)[1:, ::2], "wide": torch.arange(3).expand(2, 3)}
    weights |= {"conj": torch.randn(2, dtype=torch.cfloat).conj(), "none": torch.empty(0, 2)}
    weights["half"] = torch.nn.Parameter(torch.randn(5).bfloat16())
    ema = {"w": square * 2}
    state = {"model": weights, "ema": ema, "args": argparse.Namespace(rate=0.1), "epoch": 3}
    torch.save(state, HERE / "zip.pt")
    torch.save(state, HERE / "old.pt", _use_new_zipfile_serialization=False)
    with (
        zipfile.ZipFile(HERE / "zip.pt") as plain,
        zipfile.ZipFile(HERE / "deflated.pt", "w") as small,
    ):
        for name in plain.namelist():
            small.writestr(zipfile.ZipInfo(name), plain.read(name), zipfile.ZIP_DEFLATED)
    torch.serialization.set_crc32_options(False)
    torch.save(state, HERE / "no_crc.pt")
    read = torch.load(HERE / "zip.pt", weights_only=False)
    for entry in ("model", "ema"):
        plain = {key: value.resolve_conj().contiguous().clone() for key, value in read[entry].items()}
        safetensors.torch.save_file(plain, HERE / f"torch_{entry}.safetensors")


def save_expected(arrays, name):
    plain = {
        key: np.array(array, array.dtype.newbyteorder("<"), order="C")
        for key, array in arrays.items()
    }
    safetensors.numpy.save_file(plain, HERE / f"{name}.safetensors")


def make_numpy():
    values = np.random.default_rng(0).standard_normal((2, 3, 4))
    arrays = {"c": values.astype("f4"), "f": np.asfortranarray(values), "step": np.array(7)}
    arrays |= {"big": np.arange(5, dtype=">i2"), "none": np.zeros((0, 3), "u1")}
    np.savez(HERE / "stored.npz", **arrays)
    np.savez_compressed(HERE / "deflated.npz", **arrays)
    for protocol in (2, 5):
        (HERE / f"protocol_{protocol}.pkl").write_bytes(pickle.dumps(arrays, protocol))
    save_expected(np.load(HERE / "stored.npz"), "numpy")
    np.save(HERE / "one.npy", np.asfortranarray(values.astype(">f4")))
    save_expected({"state": np.load(HERE / "one.npy")}, "one")


def make_paddle():
    paddle.seed(0)
    state = paddle.nn.Linear(3, 4).state_dict()
    # Paddle splits past 1 GiB. This lowers the count of elements that it works out from that.
    paddle.framework.io_utils.int = lambda count: min(int(count), 5)
    for protocol in (2, 3, 4):
        paddle.save(state, str(HERE / f"protocol_{protocol}.pdparams"), protocol=protocol)
    save_expected(paddle.load(str(HERE / "protocol_2.pdparams"), return_numpy=True), "paddle")


if __name__ == "__main__":
    HERE.mkdir(exist_ok=True)
    make_torch()
    make_numpy()
    make_paddle()
