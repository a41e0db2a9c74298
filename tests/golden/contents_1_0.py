"""What the files in 1.0/ hold, worked out without libckpt. Like them, it never changes."""

import math

import numpy as np

METADATA = {"about": "gölden", "nul": "a\0b"}

BITS = {"F4": 4, "F6_E2M3": 6, "F6_E3M2": 6}
BITS |= dict.fromkeys(["BOOL", "U8", "I8", "F8_E5M2", "F8_E4M3", "F8_E8M0"], 8)
BITS |= dict.fromkeys(["F8_E4M3FNUZ", "F8_E5M2FNUZ"], 8)
BITS |= dict.fromkeys(["I16", "U16", "F16", "BF16"], 16)
BITS |= dict.fromkeys(["I32", "U32", "F32"], 32)
BITS |= dict.fromkeys(["C64", "F64", "I64", "U64"], 64)


def noise(count, seed):
    """Bytes by a formula, since no library promises its random numbers for ever."""
    data = bytearray()
    for _ in range(count):
        seed = (seed * 1664525 + 1013904223) % 2**32
        data.append(seed >> 24)
    return bytes(data)


def every_dtype():
    """The dtype, shape and bytes of each tensor."""
    tensors = {
        dtype.lower(): (dtype, [2, 4], noise(bits, seed))
        for seed, (dtype, bits) in enumerate(BITS.items())
    }
    tensors["bool"] = ("BOOL", [2, 4], bytes([1, 0, 0, 1, 1, 1, 0, 1]))
    tensors["scalar"] = ("I64", [], (-7).to_bytes(8, "little", signed=True))
    tensors["empty"] = ("F32", [0, 3], b"")
    return tensors


def weights(step):
    return {
        "w": np.arange(12, dtype=np.float32).reshape(4, 3) / 4 + step,
        "b": np.array([step, -step], np.int64),
    }


def tied():
    shared = weights(1)["w"]
    return {"embedding": shared, "head": shared, "b": weights(1)["b"]}


def compressible():
    """Planes that are stored, Huffman-coded and run-length coded, in several chunks and widths."""
    sparse = np.zeros(40_000, np.int64)
    sparse[::1999] = np.arange(21) - 10
    exponents = np.frombuffer(noise(2048, 1), np.uint8).astype(np.uint16) % 4 + 12
    fractions = np.frombuffer(noise(4096, 2), np.uint16) % 1024
    return {
        "sparse": sparse,
        "ramp": np.arange(1024, dtype=np.float32),
        "half": (exponents << 10 | fractions).view(np.float16),
        "noise": np.frombuffer(noise(300, 3), np.uint8),
    }


def nested():
    return {
        "state": {0: {"exp_avg": weights(2)["w"]}, -1: {}, "0": "a text key"},
        "a.b": np.array([1], np.uint8),
        "a": {"b": np.array([2], np.uint8)},
        "betas": (0.9, None, True, False),
        "floats": [math.inf, -math.inf, math.nan, -0.0, 5e-324, "end"],
        "integers": [2**100, -(2**70), 0],
        "packed": (list(range(200)), tuple(index / 8 for index in range(200))),
        "bytes": b"\0\xff",
        "scalar": np.float32(1.5),
        "text": "ü\0\U0001f600",
        "empty": [[], (), ""],
    }


def state(step):
    return {
        "model": weights(step),
        "optimizer": {"moment": weights(-step)["w"], "step": step, "betas": (0.9, 0.999)},
    }


FILES = {"config.json": b'{"dtype": "float32"}\n', "tokenizer/vocab.txt": b"a\r\nb\n"}
