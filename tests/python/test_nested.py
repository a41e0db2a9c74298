"""Python values and NumPy arrays come back from a file as they went in."""

import collections
import enum
import math
import re
import tracemalloc

import ml_dtypes
import numpy as np
import pytest
from libckpt._arrays.staged import Staged
from libckpt._native import Reader, options
from libckpt._native.errors import Error
from libckpt._state import nested

Point = collections.namedtuple("Point", "x y")
Level = enum.IntEnum("Level", "LOW HIGH")
Phase = enum.Enum("Phase", {"WARM": "warm", "COOL": "cool"}, type=str)


def stored(value):
    return Reader.open_memory(nested.flatten(value).serialize(options()), options())


def assert_same(loaded, value):
    assert type(loaded) is type(value)
    if isinstance(value, dict):
        assert loaded.keys() == value.keys()
        assert_same([loaded[key] for key in value], list(value.values()))
    elif isinstance(value, list | tuple):
        for pair in zip(loaded, value, strict=True):
            assert_same(*pair)
    elif isinstance(value, np.ndarray | np.generic | float):
        loaded, value = np.asarray(loaded), np.asarray(value)
        assert (loaded.dtype, loaded.shape) == (value.dtype, value.shape)
        assert loaded.tobytes() == value.tobytes()
    else:
        assert loaded == value


VALUES = {
    "plain": [None, True, False, 0, -7, 0.1, -0.0, math.inf, math.nan, "", "é\0", b"", b"\0\xff"],
    "huge": [2**64, -(10**5000), {10**30: 1}],
    "scalars": [np.float64(1.5), np.int8(-3), np.bool_(True), ml_dtypes.bfloat16(2)],
    "keys": {0: np.ones(1), "0": np.zeros(1), "a.b": np.ones(2), "a": {"b": np.ones(3)}, "": 1},
    "empty": [{}, [], (), np.empty((0, 3))],
    "long": [list(range(625)), tuple([0.5] * 99), [2**63] * 99, [True] * 99, [1, 1.0] * 50],
    "flat": {"b": np.array(3), "a": np.arange(6).reshape(2, 3).T, "c": np.arange(9)[::-2]},
    "extended": {"a": np.ones(3, ml_dtypes.bfloat16), "b": np.ones(3, ml_dtypes.float8_e4m3fn)},
    "nothing": {},
    "bare": 5,
}


@pytest.mark.parametrize("name", VALUES)
def test_a_value_round_trips(name):
    assert_same(nested.read(stored(VALUES[name])), VALUES[name])
    assert_same(nested.unflatten(stored(VALUES[name]).load()), VALUES[name])


def subclasses(number, level, phase):
    return {
        "milestones": collections.Counter({np.int64(3): number}),
        "groups": collections.defaultdict(list, a=[Point(number, level)]),
        "ordered": collections.OrderedDict(phase=phase),
    }


def test_subclasses_load_as_their_bases_and_conform_to_a_live_state():
    value = subclasses(2, Level.HIGH, Phase.COOL)
    loaded = nested.read(stored(value))
    plain = {"milestones": {3: 2}, "groups": {"a": [(2, 2)]}, "ordered": {"phase": "cool"}}
    assert_same(loaded, plain)
    conformed = nested.restore_classes(loaded, subclasses(0, Level.LOW, Phase.WARM))
    assert_same(conformed, value)
    assert conformed["groups"]["new"] == []


@pytest.mark.parametrize(
    "bad",
    [
        {1, 2},
        1j,
        {1.5: 0},
        {True: 0},
        np.complex128(1),
        np.ma.masked_array([1.0]),
        *(np.zeros(1, dtype) for dtype in (object, "c16", np.longdouble, "i4,f4", "U1", "M8[s]")),
    ],
    ids=repr,
)
def test_an_unsupported_value_is_named_by_its_path(bad):
    with pytest.raises(TypeError, match=re.escape('state["optimizer"]["state"][0]["x"]: ')):
        nested.flatten({"optimizer": {"state": {0: {"x": bad}}}})
    with pytest.raises(Error, match=re.escape('state["x"]: ')):
        nested.flatten({"good": np.ones(1), "x": bad})


def test_a_node_inherits_nothing_from_the_one_before():
    grid = np.arange(6.0).reshape(2, 3)
    arrays = [grid, grid.T, np.array(1, np.int8), np.ones((1,) * 8), np.ones((2,) * 9), grid[0]]
    plain = [True, False, 1.5, "text", None, -(2**64), 2**64 - 1, [], 0]
    value = {"arrays": arrays, 7: b"bytes", "plain": plain, 2**70: grid}
    assert_same(nested.read(stored(value)), value)


def test_a_bad_array_after_a_good_one_is_named_by_its_path():
    with pytest.raises(Error, match=re.escape('state["a"][1]: ')):
        nested.flatten({"a": [np.zeros(1), np.array(["text"])]})


def test_a_cycle_and_a_bottomless_state_are_refused_but_a_repeat_is_not():
    cycle, deep, shared = {"a": []}, [], [1]
    cycle["a"].append(cycle)
    for _ in range(5000):
        deep = [deep]
    with pytest.raises(ValueError, match=re.escape('state["a"][0]: ')):
        nested.flatten(cycle)
    with pytest.raises(Error):
        nested.flatten(deep)
    assert nested.read(stored([shared, shared])) == [[1], [1]]


@pytest.mark.parametrize("dtype", [">i2", ">f2", ">f4", ">c8", ">u8"])
@pytest.mark.parametrize("shape", [(), (5,), (3, 4, 2)])
def test_big_endian_arrays_are_converted_both_ways(dtype, shape):
    values = np.arange(1, math.prod(shape) + 1).reshape(shape).astype(dtype).T
    reader, target = stored({"x": values}), np.zeros(values.shape, dtype)
    assert_same(nested.read(reader)["x"], values.astype(values.dtype.newbyteorder()))
    with nested.targets({"x": target}) as targets:
        reader.read(targets)
    assert_same(target, values)


@pytest.mark.parametrize("dtype", ["<f4", ">f4"])
def test_a_save_makes_no_whole_copy(tmp_path, dtype):
    values = np.ones((3000, 4000), dtype).T
    tracemalloc.start()
    nested.flatten({"x": values}).save(tmp_path / "f", options(durable=False))
    peak = tracemalloc.get_traced_memory()[1]
    tracemalloc.stop()
    assert peak < values.nbytes / 4


def test_a_read_only_array_saves_but_is_no_target():
    values = {"x": np.broadcast_to(np.arange(3), (2, 3))}
    assert_same(nested.read(stored(values)), values)
    with pytest.raises(ValueError, match=r'state\["x"\]: a read-only'), nested.targets(values):
        pass


def test_any_range_of_a_staged_array_is_its_row_major_bytes():
    values = np.arange(60, dtype=np.uint8).reshape(5, 3, 1, 4).T
    staged = Staged(values.shape, 1, lambda index, out: np.copyto(out, values[index].ravel()))
    for start in range(60):
        for stop in range(start + 1, 61):
            buffer = np.zeros(stop - start, np.uint8)
            staged.source(start, buffer)
            assert buffer.tobytes() == values.tobytes()[start:stop]
