"""libckpt/dlpack.h, with the system's dlpack.h and torch's, on what NumPy and torch export."""

import ctypes
import os
import subprocess
from ctypes import POINTER, c_int32, c_int64, c_uint8, c_uint16, c_uint32, c_uint64, c_void_p
from pathlib import Path

import numpy as np
import pytest
import safetensors
import safetensors.torch
import torch
from libckpt._native import constants, structs

SOURCE = Path(__file__).with_name("dlpack.c")
TORCHS_HEADER = ["-isystem", Path(torch.__file__).parent / "include", "-include", "ATen/dlpack.h"]
C, CPP = ["cc", "-std=c99"], ["c++", "-std=c++11"]
BUILDS = {"c": C, "c++": CPP, "c-torch": C + TORCHS_HEADER, "c++-torch": CPP + TORCHS_HEADER}
VERSIONED, WITH_DEVICE, LOAD = 1, 2, 4
CUDA, CUDA_HOST, OPENCL, ROCM_HOST, CUDA_MANAGED = 2, 3, 4, 11, 13
FILE = "t.safetensors"

versioned_builds = pytest.mark.parametrize("shim", ["c-torch", "c++-torch"], indirect=True)
pointer_of = ctypes.PYFUNCTYPE(c_void_p, ctypes.py_object, ctypes.c_char_p)(
    ("PyCapsule_GetPointer", ctypes.pythonapi)
)


class DLTensor(ctypes.Structure):
    _fields_ = (
        ("data", c_void_p),
        ("device_type", c_int32),
        ("device_id", c_int32),
        ("ndim", c_int32),
        ("code", c_uint8),
        ("bits", c_uint8),
        ("lanes", c_uint16),
        ("shape", POINTER(c_int64)),
        ("strides", POINTER(c_int64)),
        ("byte_offset", c_uint64),
    )


class Versioned(ctypes.Structure):
    _fields_ = (
        ("major", c_uint32),
        ("minor", c_uint32),
        ("manager", c_void_p * 2),
        ("flags", c_uint64),
        ("tensor", DLTensor),
    )


class Refusal(Exception):
    pass


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(scope="module", params=BUILDS)
def shim(request, tmp_path_factory):
    built = tmp_path_factory.mktemp("dlpack") / "shim.so"
    library = Path(os.environ["CKPT_LIBRARY"]).resolve()
    command = [
        *(*BUILDS[request.param], "-O1", "-shared", "-fPIC", "-I", SOURCE.parents[3] / "include"),
        *("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"),
        *(SOURCE, library, f"-Wl,-rpath,{library.parent}", "-o", built),
    ]
    subprocess.run(command, check=True)
    function = ctypes.CDLL(built).exchange
    function.restype = c_int64
    return function


def exchange(shim, tensor, how=0, flags=0):
    """Saves or loads a struct, or what an array exports. Gives the bytes that the device moved."""
    if tensor is None or isinstance(tensor, ctypes.Structure):
        address = tensor and ctypes.addressof(tensor)
    elif how & VERSIONED:
        capsule = tensor.__dlpack__(max_version=(1, 3))
        address = pointer_of(capsule, b"dltensor_versioned")
    else:
        capsule = tensor.__dlpack__()
        address = pointer_of(capsule, b"dltensor")
    error = structs.Error()
    moved = shim(c_void_p(address), flags, how, FILE.encode(), ctypes.byref(error))
    if moved < 0:
        raise Refusal(f"{error.status}: {error.message.decode()}")
    return moved


def described(memory, shape, strides=None, **fields):
    """What NumPy and torch never export: floats in `memory`, but for the given fields."""
    fields = {"data": memory.ctypes.data, "device_type": 1, "ndim": len(shape)} | fields
    tensor = DLTensor(**{"code": 2, "bits": 32, "lanes": 1} | fields)
    tensor.shape = (c_int64 * len(shape))(*shape)
    tensor.strides = strides and (c_int64 * len(strides))(*strides)
    return tensor


def saved():
    return safetensors.torch.load_file(FILE)["t"].tolist()


def stored():
    [(_, tensor)] = safetensors.deserialize(Path(FILE).read_bytes())
    return tensor["dtype"], tensor["shape"], bytes(tensor["data"])


def test_each_dtype_of_torch_is_stored_as_torch_has_it(shim):
    dtypes = {"bool": "BOOL", "bfloat16": "BF16", "complex64": "C64", "float8_e8m0fnu": "F8_E8M0"}
    dtypes |= {"float8_e4m3fn": "F8_E4M3", "float8_e4m3fnuz": "F8_E4M3FNUZ"}
    dtypes |= {"float8_e5m2": "F8_E5M2", "float8_e5m2fnuz": "F8_E5M2FNUZ"}
    dtypes |= {f"{kind}{n}": f"{kind[0].upper()}{n}" for kind in ("int", "uint") for n in (8, 64)}
    dtypes |= {f"{k}{n}": f"{k[0].upper()}{n}" for k in ("int", "uint", "float") for n in (16, 32)}
    dtypes |= {"float64": "F64"}
    raw = bytes([0, 1, 1, 0] * 4)
    for name, dtype in dtypes.items():
        tensor = torch.frombuffer(bytearray(raw), dtype=getattr(torch, name)).reshape(2, -1)
        exchange(shim, tensor)
        assert stored() == (dtype, list(tensor.shape), raw)


def test_pairs_of_float4_are_stored_as_safetensors_stores_them(shim):
    pairs = torch.arange(6, dtype=torch.uint8).reshape(2, 3).view(torch.float4_e2m1fn_x2)
    safetensors.torch.save_file({"t": pairs}, FILE)
    theirs = stored()
    exchange(shim, pairs)
    assert stored() == theirs == ("F4", [2, 6], bytes(range(6)))
    with pytest.raises(Refusal, match="share bytes, so it must be contiguous"):
        exchange(shim, pairs.t())


@pytest.mark.parametrize("arange", [np.arange, torch.arange], ids=["numpy", "torch"])
def test_views_are_saved_and_filled(shim, arange):
    views = [lambda a: a, lambda a: a.swapaxes(0, 2), lambda a: a[1:, ::2, 1], lambda a: a[:, :0]]
    views += [lambda a: a[1, 2, 3, ...]] + [lambda a: a[::-1, :, ::-2]] * (arange is np.arange)
    for view in views:
        whole = arange(24).reshape(2, 3, 4)
        exchange(shim, view(whole))
        assert saved() == view(whole).tolist()
        filled, expected = whole * 0, whole * 0
        view(expected)[...] = view(whole)
        exchange(shim, view(filled), LOAD)
        assert filled.tolist() == expected.tolist()


def test_byte_offset_and_lanes_are_followed(shim):
    memory = np.arange(12, dtype=np.float32)
    exchange(shim, described(memory, [2, 2], byte_offset=8))
    assert saved() == [[2, 3], [4, 5]]
    exchange(shim, described(memory, [2], lanes=3))
    assert saved() == [[0, 1, 2], [3, 4, 5]]
    exchange(shim, described(memory, [2], [-2], lanes=3, byte_offset=36))
    assert saved() == [[9, 10, 11], [3, 4, 5]]
    for code, dtype in (15, "F6_E2M3"), (16, "F6_E3M2"):
        exchange(shim, described(memory, [8], [1], code=code, bits=6))
        assert stored() == (dtype, [8], memory.tobytes()[:6])


def test_only_host_memory_is_reached_without_the_device(shim):
    memory = np.arange(4, dtype=np.float32)
    for pinned in CUDA_HOST, ROCM_HOST:
        assert exchange(shim, described(memory, [2], device_type=pinned), WITH_DEVICE) == 0
        assert saved() == [0, 1]
    for other in CUDA, OPENCL, CUDA_MANAGED, 99:
        with pytest.raises(Refusal, match="not in host memory"):
            exchange(shim, described(memory, [2], device_type=other))
    tail = described(memory, [2], [1], device_type=CUDA, byte_offset=8)
    assert exchange(shim, tail, WITH_DEVICE) == 8 and saved() == [2, 3]
    assert exchange(shim, described(memory, [2], device_type=OPENCL), WITH_DEVICE | LOAD) == 8
    assert memory.tolist() == [2, 3, 2, 3]


def test_what_cannot_be_stored_is_refused_with_the_cause(shim):
    memory = np.zeros(4, np.float32)
    for tensor, cause in [
        (None, "DLPack tensor is NULL"),
        (np.zeros(1, np.complex128), "code 5 with bits = 128"),
        (described(memory, [1], code=8, bits=8), "code 8 with bits = 8"),  # E4M3 with infinities
        (described(memory, [1], code=17, bits=8), "code 17 with bits = 8"),
        (described(memory, [1], lanes=0), "lanes = 0"),
        (described(memory, [1], ndim=-1), "ndim"),
        (described(memory, [1] * 256), "ndim"),
        (described(memory, [1] * 255, lanes=2), "rank 256"),
        (described(memory, [-1]), "negative"),
        (described(memory, [2], [2**62]), "past the end of memory"),
        (described(memory, [1], data=None, byte_offset=8), "data is NULL"),
        (described(memory, [2], [2], device_type=CUDA), "on a device, so it must be contiguous"),
        (described(memory, [1], device_type=OPENCL, byte_offset=4), "may be a handle"),
    ]:
        with pytest.raises(Refusal, match=f'tensor "t": .*{cause}'):
            exchange(shim, tensor, WITH_DEVICE)
    assert not os.path.exists(FILE)


@versioned_builds
def test_read_only_memory_is_saved_but_not_filled(shim):
    constant = np.frombuffer(bytes([1, 2, 3]), np.uint8)[::2]
    exchange(shim, constant, VERSIONED)
    assert saved() == [1, 3]
    exchange(shim, torch.tensor([7, 8], dtype=torch.uint8), VERSIONED)
    with pytest.raises(Refusal, match="is read-only"):
        exchange(shim, constant, VERSIONED | LOAD)
    exchange(shim, constant, VERSIONED | LOAD, constants.TENSOR_OWNED)
    writable = constant.copy()
    exchange(shim, writable, VERSIONED | LOAD)
    assert constant.tolist() == [1, 3] and writable.tolist() == [7, 8]


@versioned_builds
def test_padding_and_another_major_version_are_refused(shim):
    memory = np.zeros(2, np.uint8)
    tensor = described(memory, [2], code=17, bits=4)
    with pytest.raises(Refusal, match="padded"):
        exchange(shim, Versioned(major=1, flags=4, tensor=tensor), VERSIONED)
    with pytest.raises(Refusal, match=f"^{constants.TOO_NEW}: .*major version"):
        exchange(shim, Versioned(major=2, tensor=tensor), VERSIONED)
    with pytest.raises(Refusal, match="is NULL"):
        exchange(shim, None, VERSIONED)
