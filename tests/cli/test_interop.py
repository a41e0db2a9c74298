"""Files pass both ways between libckpt and the safetensors package, and bad ones are explained."""

import io
import json
import pickle
import random
import struct
import zipfile
from collections import namedtuple

import numpy as np
import pytest
import safetensors
import safetensors.numpy
from libckpt import _native
from support import ckpt, report

# Tensors are raw bytes here, since NumPy lacks some dtypes and shapes that a file may hold.
Tensor = namedtuple("Tensor", "dtype shape data")

# The bits of each dtype, and what safetensors' Python writer calls it. It cannot write F6.
DTYPES = {
    "BOOL": (8, "bool"),
    "F4": (4, "float4_e2m1fn_x2"),
    "F6_E2M3": (6, None),
    "F6_E3M2": (6, None),
    "F8_E5M2": (8, "float8_e5m2"),
    "F8_E4M3": (8, "float8_e4m3fn"),
    "F8_E8M0": (8, "float8_e8m0fnu"),
    "F8_E4M3FNUZ": (8, "float8_e4m3fnuz"),
    "F8_E5M2FNUZ": (8, "float8_e5m2fnuz"),
    "BF16": (16, "bfloat16"),
    "C64": (64, "complex64"),
    **{f"F{bits}": (bits, f"float{bits}") for bits in (16, 32, 64)},
    **{f"I{bits}": (bits, f"int{bits}") for bits in (8, 16, 32, 64)},
    **{f"U{bits}": (bits, f"uint{bits}") for bits in (8, 16, 32, 64)},
}
ODD_TEXT = [
    "",
    " ",
    'quote"and\\slash',
    "nul\0inside",
    "line\nbreak",
    "é模型😀",
    "a/../b",
    "x" * 999,
]
METADATA = {text: text[::-1] for text in ODD_TEXT}


def floats(value, *shape):
    return Tensor("F32", list(shape), np.full(shape, value, "<f4").tobytes())


def address(data):
    return np.frombuffer(data, np.uint8).ctypes.data


def save_file(path, tensors, metadata=None, **options):
    with _native.Dict() as flat:
        for name, (dtype, shape, data) in tensors.items():
            flat.add(
                name, _native.View(_native.parse_dtype(dtype), shape, None, address(data), data)
            )
        flat.set_metadata(metadata)
        flat.save(path, _native.options(**options))
    return path


def load_file(path):
    with _native.Reader.open(path, _native.options()) as reader, reader.load() as flat:
        return {
            name: Tensor(_native.dtype_name(dtype), list(shape), flat.memory(*place).tobytes())
            for name, dtype, shape, *place in zip(*flat.columns(), strict=True)
        }, flat.metadata()


def sample(dtypes):
    rng = random.Random(7)
    tensors = {
        name: Tensor(name, [3, 4], rng.randbytes(12 * DTYPES[name][0] // 8)) for name in dtypes
    }
    tensors |= {name: floats(i, 2) for i, name in enumerate(ODD_TEXT)}
    return tensors | {"scalar": floats(1.5), "empty": floats(0, 2, 0, 3)}


def reference_write(tensors, metadata):
    specs = {}
    for name, (dtype, shape, data) in tensors.items():
        specs[name] = safetensors.TensorSpec(
            dtype=DTYPES[dtype][1],
            shape=[*shape[:-1], shape[-1] // 2] if dtype == "F4" else shape,  # it counts pairs
            data_ptr=address(data),
            data_len=len(data),
        )
    return safetensors.serialize(specs, metadata)


def reference_read(path):
    entries = safetensors.deserialize(path.read_bytes())
    with safetensors.safe_open(path, "numpy") as opened:
        return {name: Tensor(**entry) for name, entry in entries}, opened.metadata()


def raw(header, data=b""):
    if isinstance(header, dict):
        header = json.dumps(header).encode()
    return struct.pack("<Q", len(header)) + header + data


def entry(begin, end, shape=None, dtype="U8"):
    shape = [end - begin] if shape is None else shape
    return {"dtype": dtype, "shape": shape, "data_offsets": [begin, end]}


def test_safetensors_reads_what_libckpt_writes(file):
    assert DTYPES.keys() == {_native.dtype_name(code) for code in range(1, 23)}
    tensors, metadata = reference_read(save_file(file, sample(DTYPES), METADATA))
    assert tensors == sample(DTYPES)
    assert metadata.items() >= (METADATA | {"format": "pt"}).items()


def test_libckpt_reads_what_safetensors_writes(file):
    tensors = sample(name for name in DTYPES if DTYPES[name][1])
    file.write_bytes(reference_write(tensors, METADATA))
    assert load_file(file) == (tensors, METADATA)
    found = report("inspect", file)
    shown = {t["name"]: (t["dtype"], t["shape"], t["bytes"]) for t in found["tensors"]}
    assert shown == {name: (t.dtype, t.shape, len(t.data)) for name, t in tensors.items()}
    assert (found["metadata"], found["checksummed"]) == (METADATA, False)
    assert report("verify", file)["result"] == "unverified"


def test_file_without_tensors_passes_both_ways(file):
    assert reference_read(save_file(file, {}))[0] == {}
    file.write_bytes(reference_write({}, None))
    assert report("inspect", file)["tensors"] == []


def test_numpy_loads_every_shard(file):
    save_file(file, {name: floats(ord(name), 5, 5) for name in "abc"}, max_shard_size=200)
    index = json.loads(file.with_name("model.safetensors.index.json").read_text())
    assert sorted(index["weight_map"]) == ["a", "b", "c"]
    for name, shard in index["weight_map"].items():
        loaded = safetensors.numpy.load_file(file.with_name(shard))[name]
        np.testing.assert_array_equal(loaded, np.full((5, 5), ord(name), "f4"))


@pytest.mark.parametrize("changes", [{}, {"a": floats(9, 4)}, {"c": floats(3, 4)}])
def test_rewrite_with_copied_metadata_is_unverified_not_damaged(changes, file):
    tensors, metadata = reference_read(save_file(file, {"a": floats(1, 4), "b": floats(2, 4)}))
    assert any(key.startswith("ckpt.") for key in metadata)
    file.write_bytes(reference_write(tensors | changes, metadata))
    assert report("verify", file)["result"] == "unverified"
    assert load_file(file) == (tensors | changes, {})


ONE = json.dumps(entry(0, 1)).encode()
UNUSUAL = {
    "six-bit floats": raw(
        {"a": entry(0, 3, [4], "F6_E2M3"), "b": entry(3, 6, [4], "F6_E3M2")}, b"abcdef"
    ),
    "whitespace": raw(b' \n{"a":%s}\t ' % ONE, b"x"),
    "null metadata": raw({"a": entry(0, 1), "__metadata__": None}, b"x"),
    "entries out of order": raw({"a": entry(1, 2), "b": entry(0, 1)}, b"xy"),
    "unknown key": raw({"a": entry(0, 1) | {"extra": [{"x": 1.5}]}}, b"x"),
    "entry as an array": raw({"a": ["U8", [1], [0, 1]]}, b"x"),
    "rank 100": raw({"a": entry(0, 1, [1] * 100)}, b"x"),
    "huge empty tensor": raw({"a": entry(0, 0, [0, 2**64 - 1])}),
    "misaligned": raw({"a": entry(0, 1), "b": entry(1, 9, [1], "F64")}, b"123456789"),
}


@pytest.mark.parametrize("kind", UNUSUAL)
def test_whatever_safetensors_accepts_loads(kind, file):
    file.write_bytes(UNUSUAL[kind])
    tensors = reference_read(file)[0]
    assert load_file(file)[0] == tensors
    shapes = {t["name"]: t["shape"] for t in report("inspect", file)["tensors"]}
    assert shapes == {name: tensor.shape for name, tensor in tensors.items()}
    assert ckpt("inspect", file).stdout.endswith("no checksums\n")


def zipped_pickle():
    buffer = io.BytesIO()
    with zipfile.ZipFile(buffer, "w") as archive:
        archive.writestr("archive/data.pkl", pickle.dumps({}, 2))
    return buffer.getvalue()


LFS_POINTER = b"version https://git-lfs.github.com/spec/v1\noid sha256:%s\nsize 9\n" % (b"0" * 64)
BAD = {
    "empty": (b"", "damaged", "empty"),
    "cut in the header": (raw({"a": entry(0, 1)})[:20], "damaged", "cut off"),
    "cut in the data": (raw({"a": entry(0, 1000)}, bytes(223)), "damaged", "777"),
    "trailing bytes": (raw({"a": entry(0, 1)}, b"xyz"), "damaged", "after"),
    "overlap": (raw({"a": entry(0, 2), "b": entry(1, 3)}, b"xyz"), "damaged", "overlap"),
    "hole": (raw({"a": entry(0, 1), "b": entry(2, 3)}, b"xyz"), "damaged", "hole"),
    "overflow": (raw({"a": entry(0, 0, [2**32, 2**32])}), "damaged", '"a"'),
    "huge tensor": (raw({"a": entry(0, 2**60)}), "damaged", "cut off"),
    "huge header": (struct.pack("<Q", 2**63) + b"{}", "damaged", "header"),
    "not UTF-8": (raw(b'{"\xff":%s}' % ONE, b"x"), "damaged", "UTF-8"),
    "duplicate": (raw(b'{"a":%s,"a":%s}' % (ONE, ONE), b"x"), "damaged", "duplicate"),
    "Git LFS": (LFS_POINTER, "wrong_format", "Git LFS"),
    "HTML": (b"<!DOCTYPE html>\n<html><body>401</body></html>", "wrong_format", "HTML"),
    "torch zip": (zipped_pickle(), "wrong_format", "holds no tensors"),
    "old torch": (pickle.dumps(0x1950A86A20F9469CFC6C, 2), "damaged", "cut off"),
    "GGUF": (b"GGUF" + struct.pack("<IQQ", 3, 0, 0), "wrong_format", "GGUF"),
}


@pytest.mark.parametrize("command", ["inspect", "verify"])
@pytest.mark.parametrize("kind", BAD)
def test_bad_file_is_named_for_what_it_is(kind, command, file):
    content, status, words = BAD[kind]
    file.write_bytes(content)
    message = ckpt(command, file.name, status=1, cwd=file.parent).stderr
    assert file.name in message
    assert words in message.replace(str(file.parent), "")
    assert report(command, file, status=1)["error"]["status"] == status


@pytest.mark.parametrize("absolute", [False, True])
def test_index_cannot_name_a_file_outside_its_folder(absolute, file):
    save_file(file, {"w": floats(1, 2)})
    index = file.parent / "model/model.safetensors.index.json"
    index.parent.mkdir()
    shard = str(file) if absolute else f"../{file.name}"
    index.write_text(json.dumps({"metadata": {}, "weight_map": {"w": shard}}))
    assert "outside" in ckpt("inspect", ".", status=1, cwd=index.parent).stderr
