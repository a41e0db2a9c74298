"""Just enough of libckpt, through ctypes, to make and read the files that the tests need."""

import ctypes as c
import os
from collections import namedtuple

lib = c.CDLL(os.environ["CKPT_LIBRARY"])
for function in ("ckpt_dict_new", "ckpt_state_new", "ckpt_dict_at"):
    getattr(lib, function).restype = c.c_void_p
for function in ("ckpt_dtype_name", "ckpt_dict_metadata_key", "ckpt_dict_metadata"):
    getattr(lib, function).restype = c.c_char_p

Tensor = namedtuple("Tensor", "dtype shape data")
DTYPE_CODES = {lib.ckpt_dtype_name(code).decode(): code for code in range(1, 23)}
MIN, MAX = 1, 2
OWNED = 1


def struct(**fields):
    """Makes a public struct, which starts with its own size."""

    class Struct(c.Structure):
        _fields_ = [("size", c.c_uint32), *fields.items()]

        def __init__(self, **values):
            super().__init__(size=c.sizeof(self), **values)

    return Struct


Error = struct(status=c.c_int32, os_error=c.c_int32, message=c.c_char * 1012)
Options = struct(
    flags=c.c_uint32,
    threads=c.c_uint32,
    io_mode=c.c_int32,
    max_shard_size=c.c_uint64,
    callbacks=c.c_void_p * 3,
)
TensorView = struct(
    flags=c.c_uint32,
    name=c.c_char_p,
    dtype=c.c_int32,
    rank=c.c_uint32,
    shape=c.POINTER(c.c_uint64),
    strides=c.c_void_p,
    data=c.c_void_p,
    callbacks=c.c_void_p * 3,
    bytes=c.c_uint64,
)
Policy = struct(
    mode=c.c_int32,
    metric=c.c_char_p,
    keep_best=c.c_int64,
    keep_last=c.c_int64,
    keep_every=c.c_int64,
    keep_hours=c.c_double,
    keep_training=c.c_int64,
    unscored=c.c_int64,
    also=c.c_void_p,
)
RunOptions = struct(
    flags=c.c_uint32,
    policy=c.POINTER(Policy),
    io=c.c_void_p,
    save_every_steps=c.c_int64,
    save_every_seconds=c.c_double,
)


def call(name, *arguments):
    error = Error()
    status = getattr(lib, name)(*arguments, c.byref(error))
    assert status == 0, error.message


def encode(text):
    return text.encode().replace(b"\0", b"\xc0\x80")


def decode(text):
    return text.replace(b"\xc0\x80", b"\0").decode()


def new_dict(tensors, metadata=None):
    handle = c.c_void_p(lib.ckpt_dict_new())
    for name, (dtype, shape, data) in tensors.items():
        view = TensorView(
            flags=OWNED,
            name=encode(name),
            dtype=DTYPE_CODES[dtype],
            rank=len(shape),
            shape=(c.c_uint64 * len(shape))(*shape),
            data=c.cast(data, c.c_void_p),
        )
        call("ckpt_dict_add_tensor", handle, c.byref(view))
    for key, value in (metadata or {}).items():
        call("ckpt_dict_set_metadata", handle, encode(key), encode(value))
    return handle


def save_file(path, tensors, metadata=None, **options):
    handle = new_dict(tensors, metadata)
    call("ckpt_dict_save", handle, bytes(path), c.byref(Options(**options)))
    lib.ckpt_dict_free(handle)
    return path


def load_file(path):
    """Returns the tensors and the metadata."""
    reader, handle = c.c_void_p(), c.c_void_p()
    call("ckpt_reader_open", bytes(path), None, c.byref(reader))
    call("ckpt_reader_load", reader, c.byref(handle))
    tensors, metadata = {}, {}
    while address := lib.ckpt_dict_at(handle, c.c_uint64(len(tensors))):
        view = TensorView.from_address(address)
        dtype = lib.ckpt_dtype_name(view.dtype).decode()
        data = c.string_at(view.data, view.bytes)
        tensors[decode(view.name)] = Tensor(dtype, view.shape[: view.rank], data)
    while (key := lib.ckpt_dict_metadata_key(handle, c.c_uint64(len(metadata)))) is not None:
        metadata[decode(key)] = decode(lib.ckpt_dict_metadata(handle, key))
    lib.ckpt_dict_free(handle)
    lib.ckpt_reader_free(reader)
    return tensors, metadata


def save_checkpoint(path, step, items, metrics, files, **policy):
    run, state = c.c_void_p(), c.c_void_p(lib.ckpt_state_new())
    options = RunOptions(policy=c.pointer(Policy(**policy)))
    call("ckpt_run_open", bytes(path), c.byref(options), c.byref(run))
    for name, tensors in items.items():
        handle = new_dict(tensors)
        call("ckpt_state_add", state, encode(name), handle, 0)
        lib.ckpt_dict_free(handle)
    for name, value in metrics.items():
        call("ckpt_state_set_metric", state, encode(name), c.c_double(value))
    for name, data in files.items():
        call("ckpt_state_attach_bytes", state, encode(name), data, c.c_uint64(len(data)), 0)
    call("ckpt_run_save", run, c.c_int64(step), state, 0)
    lib.ckpt_state_free(state)
    lib.ckpt_run_free(run)
