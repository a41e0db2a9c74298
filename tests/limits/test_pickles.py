"""The limits on other frameworks' files hold, and those files are read in bounded memory."""

import pickle
import struct
import zipfile
from pathlib import Path

import numpy as np
import pytest
from libckpt.numpy import load_file
from support import ckpt, report
from test_sizes import MIB, capped, refused

ONE = np.ones(1, "u1")


def dump(value):
    Path("m.pkl").write_bytes(pickle.dumps(value, 4))
    return "m.pkl"


def nested(depth):
    return [nested(depth - 1)] if depth else ONE


def test_the_depth_of_containers():
    assert list(load_file(dump(nested(100)))) == [".".join("0" * 100)]
    refused("inspect", dump(nested(101)), naming=100)


def test_shared_containers_cannot_multiply_without_bound():
    value = [1]
    for _ in range(60):
        value = [value, value]
    refused("inspect", dump({"w": ONE, "history": value}), naming="repeats its containers")


def test_a_container_that_holds_itself_and_a_long_key_are_left_out():
    value = {"w": ONE, "k" * 4096: ONE, "k" * 4097: ONE}
    value["again"] = value
    assert sorted(load_file(dump(value))) == ["k" * 4096, "w"]
    assert "(its key has no name), again (it contains itself)" in ckpt("inspect", "m.pkl").stderr


def test_the_number_of_values():
    Path("m.pkl").write_bytes(b"\x80\2N" + b"2" * 16_000_000 + b".")
    refused("inspect", "m.pkl", naming=16_000_000, cap=400 * MIB)


def test_the_number_of_tensors_and_the_bytes_of_their_names():
    refused("inspect", dump([ONE] * 1_000_001), naming=1_000_000, cap=1500 * MIB)
    refused("inspect", dump({"k" * 4000: [ONE] * 26_000}), naming=100_000_000, cap=400 * MIB)


def torch_archive(shape, strides, offset=0):
    """A tensor of bytes with a storage of four, in the opcodes that torch.save would use."""

    def bare(value):
        return pickle.dumps(value, 2)[2:-1].replace(b"q\0", b"")

    storage = b"(" + bare("storage") + b"ctorch\nByteStorage\n" + bare("0") + bare("cpu") + b"K\4tQ"
    view = b"".join(map(bare, (offset, shape, strides)))
    with zipfile.ZipFile("m.pt", "w") as archive:
        archive.writestr(
            "m/data.pkl", b"\x80\2ctorch._utils\n_rebuild_tensor\n(" + storage + view + b"tR."
        )
        archive.writestr("m/data/0", b"abcd")
    return "m.pt"


def test_a_view_can_neither_expand_without_bound_nor_leave_its_storage():
    assert load_file(torch_archive((2, 2), (1, 2)))["state"].tobytes() == b"acbd"
    capped("inspect", torch_archive((1 << 30,), (0,)))
    refused("inspect", torch_archive((1 << 31,), (0,)), naming="expand to over the limit")
    for view in [((2, 2), (1, 3)), ((2,), (1,), 3), ((3,), (1 << 62,)), ((2,), (-1,), 1)]:
        refused("inspect", torch_archive(*view), naming='"state"', code="damaged")


@pytest.mark.parametrize(
    "content",
    [
        b"\x80\4\x8e" + struct.pack("<Q", 1 << 60) + b".",
        b"\x80\2Nr" + struct.pack("<I", 1 << 31) + b".",
        b"\x93NUMPY\1\0\x50\0"
        + b"{'descr':'<f4','fortran_order':False,'shape':(1099511627776,)}".ljust(0x50),
    ],
    ids=["bytes", "memo", "shape"],
)
def test_a_size_that_is_only_claimed_takes_no_memory(content):
    Path("claims").write_bytes(content)
    refused("verify", "claims", naming="claims", code="damaged")


def test_the_header_of_an_npy():
    Path("a.npy").write_bytes(b"\x93NUMPY\2\0" + struct.pack("<I", MIB + 1) + bytes(2 * MIB))
    refused("inspect", "a.npy", naming=MIB)


@pytest.mark.parametrize("kind", ["npz", "deflated", "protocol 2", "protocol 5"])
def test_a_file_is_converted_in_less_memory_than_one_of_its_arrays_takes(kind):
    values = np.zeros((4000, 5000), "f4")
    values[::7, ::11] = 1.5
    arrays = {"w": values} | ({"t": values.T} if kind in ("npz", "protocol 5") else {})
    if kind.startswith("protocol"):
        Path("m.npz").write_bytes(pickle.dumps(arrays, int(kind[-1])))
    else:
        (np.savez if kind == "npz" else np.savez_compressed)("m.npz", **arrays)
    capped("convert", "m.npz", "m.safetensors", "--threads", "1")
    assert report("verify", "m.safetensors")["result"] == "ok"
    assert all(
        np.array_equal(arrays[name], ours) for name, ours in load_file("m.safetensors").items()
    )
