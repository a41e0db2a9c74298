"""Random nestings of objects, in pairs: one to save, and the one that a new start would build."""

import argparse
import collections
import dataclasses
import datetime
import enum
import fractions
import pathlib
import random
import struct
import types

import libckpt
import ml_dtypes
import numpy as np

Point = collections.namedtuple("Point", "x y")
Phase = enum.Enum("Phase", "WARM MAIN COOL")
Level = enum.IntEnum("Level", "LOW HIGH")
Access = enum.Flag("Access", "READ WRITE")


@dataclasses.dataclass
class Mutable:
    first: object
    second: object = None


@dataclasses.dataclass(frozen=True, slots=True)
class Frozen:
    first: object
    second: object = None


class Plain:
    def __init__(self, first, second):
        self.first, self._second = first, second


class Stateful:
    def __init__(self, first, second):
        self.held = first, second

    def state_dict(self):
        return {"held": self.held}

    def load_state_dict(self, state):
        self.held = state["held"]


for each in (Point, Phase, Level, Access, Mutable, Frozen, Plain):
    libckpt.register(each, name=f"random {each.__name__}")
libckpt.register(fractions.Fraction, str, fractions.Fraction)


def number(draw):
    return draw.choice([draw.random(), float("nan"), -0.0, float("inf"), 7.5])


# Each makes a value from a random.Random.
KEYS = [
    lambda draw: draw.choice(["a", "b", "a.b", "", "7.5", "0", "é\0", "libckpt.keys"]),
    lambda draw: draw.randrange(2, 5),
    lambda draw: draw.choice([7.5, 0.1, -1e300]),
    lambda draw: draw.choice([None, True, b"k", (1, "a"), frozenset("xy"), Frozen(2.5)]),
    lambda draw: draw.choice([*Phase, pathlib.PurePosixPath("a/b"), Point(7, 8)]),
]
VALUES = [
    *KEYS,
    number,
    lambda draw: draw.randrange(2**70),
    lambda draw: [draw.random() for _ in range(70)],
    lambda draw: draw.choice([*Level, Access(0), Access.READ | Access.WRITE]),
    lambda draw: draw.choice([pathlib.Path, pathlib.PureWindowsPath])(f"d/{draw.random()}"),
    lambda draw: draw.choice([set, frozenset])(draw.choice(KEYS)(draw) for _ in range(3)),
    lambda draw: np.dtype(draw.choice(["f2", ">i4", "U3", "M8[s]", ml_dtypes.bfloat16])),
    lambda draw: draw.choice([np.float32, np.bool_, ml_dtypes.bfloat16]),
    lambda draw: np.float32(draw.random()),
    lambda draw: datetime.timedelta(seconds=1e6 * draw.random()),
    lambda draw: datetime.datetime.fromtimestamp(1e9 * draw.random(), datetime.timezone.utc),
    lambda draw: datetime.date.fromordinal(draw.randrange(1, 10**6)),
    lambda draw: draw.choice([range(draw.randrange(9)), complex(number(draw), 1)]),
    lambda draw: fractions.Fraction(draw.randrange(9), 7),
    lambda draw: collections.Counter({draw.choice(KEYS)(draw): 2}),
    lambda draw: collections.defaultdict(list, {draw.choice(KEYS)(draw): [1]}),
]
ARRAYS = [lambda draw: np.float32([draw.random(), 1]), lambda draw: np.array(draw.randrange(99))]
# These need the same class in the same place.
TWINS = [lambda draw: random.Random(draw.random())]

# Each makes a container from two values.
CONTAINERS = [
    lambda a, b: {"a": a, 2: b},
    lambda a, b: {7.5: a, (1, Phase.MAIN): b},
    lambda a, b: collections.OrderedDict(z=a, y=b),
    lambda a, b: [a, b],
    lambda a, b: (a, b),
    lambda a, b: collections.deque([a, b], maxlen=5),
    lambda a, b: argparse.Namespace(a=a, b=b),
    lambda a, b: types.SimpleNamespace(a=a, b=b),
    Point,
    Mutable,
    Frozen,
    Plain,
]
TWIN_CONTAINERS = [Stateful, lambda a, b: types.MappingProxyType({"a": a, "b": b})]


@dataclasses.dataclass
class Kinds:
    values: list
    arrays: list
    twins: list
    containers: list
    twin_containers: list

    def pair(self, draw, depth, *, alone=False):
        """With `alone`, the first has nothing that needs the second."""
        choice = draw.random()
        if depth and choice < 0.1:  # A place that training fills.
            return self.pair(draw, depth, alone=True)[0], None
        if depth and choice < 0.75:
            make = draw.choice(self.containers + ([] if alone else self.twin_containers))
            children = [self.pair(draw, depth - 1, alone=alone) for _ in range(2)]
            return tuple(make(*side) for side in zip(*children, strict=True))
        make = draw.choice(
            draw.choice([self.values, self.arrays, self.arrays if alone else self.twins])
        )
        saved, fresh = make(draw), make(draw)
        if isinstance(fresh, dict):
            fresh.clear()  # A resume never removes a key.
        return saved, fresh


STANDARD = Kinds(VALUES, ARRAYS, TWINS, CONTAINERS, TWIN_CONTAINERS)


def described(value, describe_other=lambda value, again: None):
    """Equal only for values of the same classes and bits. It shares no code with libckpt."""

    def again(value):
        return type(value), describe_other(value, again) or contents(value)

    def contents(value):
        if isinstance(value, float | complex):
            return struct.pack("dd", value.real, value.imag)
        if isinstance(value, np.ndarray | np.generic):
            return value.dtype, value.shape, value.tobytes()
        if isinstance(value, collections.abc.Mapping):
            pairs = [(again(key), again(each)) for key, each in value.items()]
            factory = getattr(value, "default_factory", None)
            return factory, pairs if type(value) is collections.OrderedDict else sorted(
                pairs, key=repr
            )
        if isinstance(value, set | frozenset):
            return sorted(map(again, value), key=repr)
        if isinstance(value, list | tuple | collections.deque):
            return getattr(value, "maxlen", None), list(map(again, value))
        if isinstance(value, random.Random):
            return hash(value.getstate()[1])
        if isinstance(value, Frozen):
            return again(value.first), again(value.second)
        if isinstance(value, enum.Enum | type) or not hasattr(value, "__dict__"):
            return repr(value)
        return again(vars(value))

    return again(value)


def check_round_trips(kinds, seed, folder, describe_other=lambda value, again: None):
    draw = random.Random(seed)
    pairs = {f"item{at}": kinds.pair(draw, depth=draw.randrange(5)) for at in range(6)}
    saved, fresh = ({name: pair[side] for name, pair in pairs.items()} for side in (0, 1))
    expected = described(saved, describe_other)
    assert described(fresh, describe_other) != expected
    with libckpt.Run(folder, durable=False) as run:
        run.save(1, saved, wait=seed % 2 == 0)
    assert libckpt.Run(folder).resume(fresh).step == 1
    assert described(fresh, describe_other) == expected
    assert described(saved, describe_other) == expected
