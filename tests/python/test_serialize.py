"""serialize(), serialize_file(), deserialize() and TensorSpec against the safetensors package's."""

import libckpt
import libckpt.numpy
import numpy as np
import pytest
import safetensors
from test_drop_in import assert_signature_extends

WIDTHS = {
    1: "bool int8 uint8 float8_e4m3fn float8_e4m3fnuz float8_e5m2 float8_e5m2fnuz float8_e8m0fnu "
    "float4_e2m1fn_x2",
    2: "int16 uint16 float16 bfloat16",
    4: "int32 uint32 float32",
    8: "int64 uint64 float64 complex64",
}
MEMORY = np.random.default_rng(0).integers(256, size=256, dtype=np.uint8)
GOOD = {"dtype": "float32", "shape": [2, 3], "data_ptr": MEMORY.ctypes.data, "data_len": 24}


def specs(package):
    """Every dtype in several shapes, over memory that overlaps and is not always aligned."""
    cases = [
        (dtype, width, shape)
        for width, dtypes in WIDTHS.items()
        for dtype in dtypes.split()
        for shape in ([2, 3], (5,), [4, 0], [])
        if shape or dtype != "float4_e2m1fn_x2"
    ]
    return {
        f"{dtype}.é\0{shape}": package.TensorSpec(
            dtype=dtype,
            shape=shape,
            data_ptr=0 if 0 in shape else MEMORY.ctypes.data + offset,
            data_len=width * int(np.prod(shape)),
        )
        for offset, (dtype, width, shape) in enumerate(cases)
    }


def contents(package, data):
    """The package lists the tensors in a random order."""
    listed = package.deserialize(data)
    assert type(listed) is list and {type(each) for each in listed} <= {tuple}
    return {name: {k: (type(v), v) for k, v in entry.items()} for name, entry in listed}


@pytest.mark.parametrize("name", ["serialize", "serialize_file", "deserialize", "TensorSpec"])
def test_signature_begins_as_theirs(name):
    assert_signature_extends(getattr(libckpt, name), getattr(safetensors, name))


def test_a_spec_shows_what_theirs_does_and_is_read_only():
    assert repr(specs(libckpt)) == repr(specs(safetensors))
    ours, theirs = libckpt.TensorSpec(**GOOD), safetensors.TensorSpec(**GOOD)
    for field in GOOD:
        assert getattr(ours, field) == getattr(theirs, field)
        with pytest.raises(AttributeError):
            setattr(ours, field, GOOD[field])


@pytest.mark.parametrize("writer", [libckpt, safetensors])
def test_both_read_the_same_from_either_bytes(writer):
    expected = contents(safetensors, safetensors.serialize(specs(safetensors)))
    data = writer.serialize(specs(writer), {"a": "b"})
    assert type(data) is bytes and expected.keys() == specs(writer).keys()
    assert contents(libckpt, data) == contents(safetensors, data) == expected
    assert (
        writer.deserialize(writer.serialize({})) == libckpt.deserialize(writer.serialize({})) == []
    )


def test_the_file_has_the_same_bytes_with_metadata_and_checksums(tmp_path):
    path = tmp_path / "model.safetensors"
    assert libckpt.serialize_file(specs(libckpt), path, {"a": "b"}) is None
    assert path.read_bytes() == libckpt.serialize(specs(libckpt), {"a": "b"})
    assert safetensors.safe_open(path, "np").metadata()["a"] == "b"
    assert libckpt.verify(path)


def test_tensors_that_were_stored_once_get_a_buffer_each():
    data = libckpt.numpy.save({"a": MEMORY, "b": MEMORY}, dedupe=True)
    first, second = (entry["data"] for _, entry in libckpt.deserialize(data))
    first.clear()
    assert second == MEMORY.tobytes()


@pytest.mark.parametrize(
    "change, kind, message",
    [
        ({"dtype": "F32"}, ValueError, "unknown dtype 'F32'; use one of .*float32"),
        ({"dtype": np.float32}, TypeError, "dtype must be a name"),
        ({"shape": 6}, TypeError, "shape must be a list"),
        ({"shape": [2.0, 3]}, TypeError, "a dimension must be an integer, not 2.0"),
        ({"shape": [-2, -3]}, ValueError, "a dimension must be from 0 to .*, not -2"),
        ({"data_ptr": 2**64}, ValueError, "data_ptr must be from 0 to"),
        ({"data_len": None}, TypeError, "data_len must be an integer"),
        ({"data_len": 20}, ValueError, r"x.\]: F32 \[2, 3\] takes 24 bytes, but data_len is 20"),
        ({"data_len": 28}, ValueError, "takes 24 bytes, but data_len is 28"),
        ({"data_ptr": 0}, ValueError, "data_ptr is 0"),
        ({"dtype": "float4_e2m1fn_x2", "shape": []}, ValueError, "whole number of bytes"),
    ],
)
def test_a_bad_spec_is_refused_and_writes_nothing(tmp_path, change, kind, message):
    with pytest.raises(kind, match=message) as caught:
        libckpt.serialize_file({"x": libckpt.TensorSpec(**GOOD | change)}, tmp_path / "file")
    assert isinstance(caught.value, libckpt.SafetensorError)
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "arguments, message",
    [
        ([[]], "expected a dict of TensorSpec, not list"),
        ([{"x": MEMORY}], r"x.\]: expected a TensorSpec, not ndarray"),
        ([{1: libckpt.TensorSpec(**GOOD)}], "must be a str, not 1"),
        ([{"__metadata__": libckpt.TensorSpec(**GOOD)}], "__metadata__"),
        ([{}, {"a": 1}], "metadata must map str to str"),
    ],
)
def test_bad_arguments_are_refused(arguments, message):
    with pytest.raises(libckpt.SafetensorError, match=message):
        libckpt.serialize(*arguments)


def test_bad_bytes_are_refused():
    data = libckpt.serialize({"x": libckpt.TensorSpec(**GOOD)})
    for short in (b"", data[:20], data[:-1]):
        with pytest.raises(libckpt.SafetensorError) as caught:
            libckpt.deserialize(short)
        assert caught.value.status in ("damaged", "wrong_format")
    with pytest.raises(TypeError, match="expected contiguous bytes, not str"):
        libckpt.deserialize("model.safetensors")
    flipped = data[:-1] + bytes([data[-1] ^ 1])
    with pytest.raises(libckpt.SafetensorError, match='"x" fails its checksum'):
        libckpt.deserialize(flipped)
    assert libckpt.deserialize(flipped, verify=False) == safetensors.deserialize(flipped)
