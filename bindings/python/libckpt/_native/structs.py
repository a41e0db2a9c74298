"""The structs and callback types of the headers. `ckpt_run_options` is `RunOptions` here."""

import ctypes
import operator
from ctypes import (
    CFUNCTYPE,
    POINTER,
    c_char,
    c_char_p,
    c_double,
    c_int32,
    c_int64,
    c_uint32,
    c_uint64,
    c_void_p,
    py_object,
)
from typing import Any, ClassVar

from .errors import invalid, unsupported


def integer(value: Any, what: str, ctype: Any = c_int64) -> int:
    """`value` if it fits `ctype`. Left to itself, ctypes drops the bits that do not."""
    try:
        number = operator.index(value)
    except TypeError:
        raise unsupported(f"{what} must be an integer, not {type(value).__name__}") from None
    if ctype(number).value != number:
        raise invalid(f"{what} is out of range: {number}")
    return number


class Sized(ctypes.Structure):
    """A struct that knows its size, and refuses numbers that its fields cannot hold."""

    _fields_: ClassVar[Any] = [("size", c_uint32)]

    def __init__(self, **fields: Any) -> None:
        super().__init__(size=ctypes.sizeof(self), **fields)
        for name, ctype, *_ in self._fields_ if fields else ():
            if name in fields and ctype in (c_int32, c_uint32, c_int64, c_uint64):
                integer(fields[name], name, ctype)


class Error(ctypes.Structure):
    # Every call makes one, so it does without the checks of Sized.
    _fields_ = [
        ("size", c_uint32),
        ("status", c_int32),
        ("os_error", c_int32),
        ("message", c_char * 1012),
    ]


class Finding(Sized):
    _fields_ = [
        ("status", c_int32),
        ("path", c_char_p),
        ("message", c_char_p),
        ("bytes", c_uint64),
        ("checksummed", c_int32),
        ("reserved", c_uint32),
    ]


class Score(Sized):
    _fields_ = [
        ("reserved", c_uint32),
        ("step", c_int64),
        ("metric", c_char_p),
        ("value", c_double),
        ("time", c_double),
    ]


LogFn = CFUNCTYPE(None, c_void_p, c_int32, c_char_p)
ProgressFn = CFUNCTYPE(c_int32, c_void_p, c_uint64, c_uint64)
TransferFn = CFUNCTYPE(c_int32, py_object, c_uint64, c_void_p, c_uint64, c_void_p)
WaitFn = CFUNCTYPE(c_int32, py_object, POINTER(Error))
AllocateFn = CFUNCTYPE(c_int32, py_object, c_uint64, POINTER(c_void_p), POINTER(Error))
ReleaseFn = CFUNCTYPE(None, py_object, c_void_p, c_uint64)
FindingFn = CFUNCTYPE(None, py_object, POINTER(Finding))
ScoreFn = CFUNCTYPE(None, py_object, POINTER(Score))


class Options(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("threads", c_uint32),
        ("io_mode", c_int32),
        ("max_shard_size", c_uint64),
        ("log", LogFn),
        ("progress", ProgressFn),
        ("context", c_void_p),
    ]


class Device(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("source", TransferFn),
        ("sink", TransferFn),
        ("wait", WaitFn),
        ("allocate", AllocateFn),
        ("release", ReleaseFn),
        ("context", c_void_p),
    ]


class Tensor(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("name", c_char_p),
        ("dtype", c_int32),
        ("rank", c_uint32),
        ("shape", POINTER(c_uint64)),
        ("strides", POINTER(c_int64)),
        ("data", c_void_p),
        ("source", TransferFn),
        ("sink", TransferFn),
        ("context", c_void_p),
        ("bytes", c_uint64),
        ("whole_shape", POINTER(c_uint64)),
        ("start", POINTER(c_uint64)),
        ("device", POINTER(Device)),
    ]


BlockFn = CFUNCTYPE(
    c_int32, py_object, POINTER(Tensor), POINTER(c_uint64), POINTER(c_uint64), POINTER(Error)
)
PlaceFn = CFUNCTYPE(c_int32, py_object, POINTER(Tensor), POINTER(Error))


class Columns(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("count", c_uint64),
        ("names", c_void_p),
        ("names_length", c_uint64),
        ("dtypes", c_void_p),
        ("ranks", c_void_p),
        ("shapes", c_void_p),
        ("shapes_length", c_uint64),
        ("data", c_void_p),
        ("bytes", c_void_p),
    ]


class Node(Sized):
    _fields_ = [
        ("kind", c_int32),
        ("key", c_char_p),
        ("key_kind", c_int32),
        ("truth", c_int32),
        ("count", c_uint64),
        ("number", c_double),
        ("text", c_char_p),
        ("tensor", POINTER(Tensor)),
    ]


class Remap(Sized):
    pass


Remap._fields_ = [
    ("flags", c_uint32),
    ("pattern", c_char_p),
    ("count", c_uint64),
    ("rows", POINTER(c_int64)),
    ("next", POINTER(Remap)),
]


class RestoreRules(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("skip", POINTER(c_char_p)),
        ("only", POINTER(c_char_p)),
        ("rename", POINTER(c_char_p)),
        ("resize", POINTER(c_char_p)),
        ("remap", POINTER(Remap)),
        ("base_prefix", c_char_p),
    ]


MatchFn = CFUNCTYPE(None, py_object, c_int32, c_char_p, c_char_p)
CheckFn = CFUNCTYPE(c_int32, py_object, c_void_p)
FillFn = CFUNCTYPE(c_int32, py_object, c_char_p, c_char_p, POINTER(Error))


class Fallback(Sized):
    pass


Fallback._fields_ = [
    ("flags", c_uint32),
    ("path", c_char_p),
    ("checkpoint", c_void_p),
    ("item", c_char_p),
    ("rules", POINTER(RestoreRules)),
    ("fill", FillFn),
    ("context", py_object),
    ("next", POINTER(Fallback)),
]


class Difference(Sized):
    _fields_ = [
        ("change", c_int32),
        ("before", POINTER(Tensor)),
        ("after", POINTER(Tensor)),
        ("largest", c_double),
        ("differing", c_uint64),
        ("nans_before", c_uint64),
        ("nans_after", c_uint64),
    ]


DifferenceFn = CFUNCTYPE(None, py_object, POINTER(Difference))


class Ranking(Sized):
    pass


Ranking._fields_ = [
    ("mode", c_int32),
    ("metric", c_char_p),
    ("keep_best", c_int64),
    ("next", POINTER(Ranking)),
]


class Policy(Sized):
    _fields_ = [
        ("mode", c_int32),
        ("metric", c_char_p),
        ("keep_best", c_int64),
        ("keep_last", c_int64),
        ("keep_every", c_int64),
        ("keep_hours", c_double),
        ("keep_training", c_int64),
        ("unscored", c_int32),
        ("reserved", c_uint32),
        ("also", POINTER(Ranking)),
        ("max_bytes", c_int64),
    ]


class CheckpointInfo(Sized):
    _fields_ = [
        ("condition", c_int32),
        ("problem", c_char_p),
        ("path", c_char_p),
        ("id", c_char_p),
        ("step", c_int64),
        ("time", c_double),
        ("bytes", c_uint64),
        ("pinned", c_int32),
        ("metric_count", c_uint32),
        ("metric_names", POINTER(c_char_p)),
        ("metric_values", POINTER(c_double)),
        ("item_count", c_uint32),
        ("file_count", c_uint32),
        ("item_names", POINTER(c_char_p)),
        ("item_roles", POINTER(c_uint32)),
        ("file_names", POINTER(c_char_p)),
        ("file_roles", POINTER(c_uint32)),
        ("layout", c_int32),
        ("ranks", c_uint32),
        ("metadata_count", c_uint64),
        ("metadata_keys", POINTER(c_char_p)),
        ("metadata_values", POINTER(c_char_p)),
        ("training_problem", c_char_p),
        ("uploaded", c_int32),
        ("local", c_int32),
    ]


class ExportOptions(Sized):
    _fields_ = [
        ("dtype", c_int32),
        ("item", c_char_p),
        ("max_shard_size", c_uint64),
        ("exclude", POINTER(c_char_p)),
    ]


AllgatherFn = CFUNCTYPE(c_int32, py_object, c_void_p, c_void_p, c_uint64, POINTER(Error))


class Group(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("rank", c_uint32),
        ("ranks", c_uint32),
        ("allgather", AllgatherFn),
        ("context", c_void_p),
        ("background_context", c_void_p),
    ]


class RunOptions(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("policy", POINTER(Policy)),
        ("io", POINTER(Options)),
        ("save_every_steps", c_int64),
        ("save_every_seconds", c_double),
        ("prefix", c_char_p),
        ("group", POINTER(Group)),
        ("export_best", c_char_p),
        ("remote", c_char_p),
        ("keep_local", c_int64),
    ]


class Usage(Sized):
    _fields_ = [
        ("reserved", c_uint32),
        ("bytes", c_uint64),
        ("rewound_count", c_uint64),
        ("rewound_bytes", c_uint64),
        ("damaged_count", c_uint64),
        ("damaged_bytes", c_uint64),
        ("extra_bytes", c_uint64),
    ]


class Verdict(Sized):
    _fields_ = [
        ("action", c_int32),
        ("checkpoint", c_void_p),
        ("reason", c_char_p),
        ("bytes_freed", c_uint64),
        ("bytes_shared", c_uint64),
    ]


class SweepOptions(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("metric", c_char_p),
        ("mode", c_int32),
        ("reserved", c_uint32),
        ("per_run", c_int64),
        ("keep_best", c_int64),
        ("skip_last", c_int64),
        ("min_age", c_double),
        ("export_to", c_char_p),
        ("export_options", POINTER(ExportOptions)),
        ("io", POINTER(Options)),
    ]


class Trial(Sized):
    _fields_ = [
        ("standing", c_int32),
        ("name", c_char_p),
        ("reason", c_char_p),
        ("parameters", c_char_p),
        ("score", c_double),
        ("step", c_int64),
        ("plan", c_void_p),
    ]


class Leaderboard(Sized):
    _fields_ = [
        ("mode", c_int32),
        ("metric", c_char_p),
        ("count", c_uint64),
        ("trials", POINTER(POINTER(Trial))),
        ("winner", POINTER(Verdict)),
        ("bytes_freed", c_uint64),
        ("export_outcome", c_int32),
        ("reserved", c_uint32),
    ]


class Object(Sized):
    _fields_ = [
        ("kind", c_int32),
        ("name", c_char_p),
        ("version", c_char_p),
        ("bytes", c_uint64),
        ("time", c_double),
    ]


ObjectFn = CFUNCTYPE(c_int32, py_object, POINTER(Object), POINTER(Error))
StopFn = CFUNCTYPE(c_int32, c_void_p)


class StoreRequest(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("url", c_char_p),
        ("version", c_char_p),
        ("offset", c_uint64),
        ("length", c_uint64),
        ("buffer", c_void_p),
        ("source", TransferFn),
        ("each", ObjectFn),
        ("stop", StopFn),
        ("context", c_void_p),
    ]


StoreFn = CFUNCTYPE(c_int32, c_void_p, POINTER(StoreRequest), POINTER(Error))


class Store(Sized):
    _fields_ = [
        ("flags", c_uint32),
        ("put", StoreFn),
        ("get", StoreFn),
        ("list", StoreFn),
        ("remove", StoreFn),
        ("context", c_void_p),
    ]


class S3Keys(Sized):
    _fields_ = [
        ("reserved", c_uint32),
        ("access_key", c_char * 256),
        ("secret_key", c_char * 256),
        ("session_token", c_char * 8192),
    ]


S3KeysFn = CFUNCTYPE(c_int32, c_void_p, c_int32, POINTER(S3Keys), POINTER(Error))
