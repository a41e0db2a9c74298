"""Casts among F64, F32, F16 and BF16 give the bits that torch gives, NaN payloads aside."""

import itertools
import math

import libckpt
import pytest
import torch
from libckpt.torch import load_file, save_file

BITS = {
    torch.float64: torch.int64,
    torch.float32: torch.int32,
    torch.float16: torch.int16,
    torch.bfloat16: torch.int16,
}
CASTS = list(itertools.permutations(BITS, 2))
OVERFLOWING = [(old, new) for old, new in CASTS if torch.finfo(new).max < torch.finfo(old).max]


def every_value(dtype):
    return torch.arange(-(2**15), 2**15).to(torch.int16).view(dtype)


def random_bits(dtype, count):
    generator = torch.Generator().manual_seed(0)
    shape = (count * dtype.itemsize,)
    return torch.randint(256, shape, dtype=torch.uint8, generator=generator).view(dtype)


def ties(values):
    """The doubles halfway from each value to the next. Past the largest, that is the overflow."""
    values = values[values.isfinite()].abs()
    limits = torch.finfo(values.dtype)
    above = (values.view(BITS[values.dtype]) + 1).view(values.dtype).double()
    above[above.isinf()] = 2.0 ** math.frexp(limits.max)[1]
    halfway = (values.double() + above) / 2
    return torch.cat([halfway, -halfway])


def with_neighbours(values):
    bits = values.view(BITS[values.dtype])
    return torch.cat([bits - 1, bits, bits + 1]).view(values.dtype)


def samples(dtype):
    if dtype.itemsize == 2:
        return every_value(dtype)
    limits = torch.finfo(torch.float32)
    edges = torch.tensor([0, limits.tiny * (1 - limits.eps), limits.tiny, limits.max])
    singles = torch.cat([edges, random_bits(torch.float32, 50_001)])
    halves = torch.cat([ties(every_value(torch.float16)), ties(every_value(torch.bfloat16))])
    # A double within half a float of a 16-bit tie shows whether it is rounded once or twice.
    near_halves = ties(with_neighbours(halves.float()))
    special = torch.tensor([0.0, -0.0, math.inf, -math.inf, math.nan], dtype=torch.float64)
    hard = torch.cat([halves, near_halves, ties(singles), special]).to(dtype)
    return torch.cat([with_neighbours(hard), random_bits(dtype, 100_003)])


def by_restore(source, shape, dtype):
    target = {"w": torch.zeros(shape, dtype=dtype)}
    assert libckpt.restore(target, source).cast == ["w"]
    return target["w"]


def by_convert(source, shape, dtype):
    converted = source.with_stem("converted")
    libckpt.convert(source, converted, dtype=dtype)
    return load_file(converted)["w"]


@pytest.fixture(params=[by_restore, by_convert])
def cast(request, tmp_path):
    def through_a_file(values, dtype):
        source = tmp_path / "source.safetensors"
        save_file({"w": values}, source, durable=False)
        return request.param(source, values.shape, dtype)

    return through_a_file


@pytest.mark.parametrize(("old", "new"), CASTS, ids=str)
def test_a_cast_gives_the_bits_of_torch(cast, old, new):
    values = samples(old)
    ours, theirs = cast(values, new), values.to(new)
    assert ours.dtype == new
    same = (ours.view(BITS[new]) == theirs.view(BITS[new])) | (ours.isnan() & theirs.isnan())
    assert same.all(), [value.hex() for value in values[~same][:5].tolist()]


@pytest.mark.parametrize(("old", "new"), OVERFLOWING, ids=str)
def test_an_overflow_is_warned_about_with_its_count(cast, caplog, old, new):
    largest = torch.finfo(old).max
    cast(torch.tensor([largest, -largest, largest, 1, math.inf, math.nan], dtype=old), new)
    [warning] = caplog.messages
    assert '"w"' in warning and " 3 " in warning and "infinit" in warning


@pytest.mark.parametrize(("old", "new"), CASTS, ids=str)
def test_what_was_infinite_already_is_no_overflow(cast, caplog, old, new):
    cast(torch.tensor([60_000, math.inf, -math.inf, math.nan], dtype=old), new)
    assert not caplog.messages
