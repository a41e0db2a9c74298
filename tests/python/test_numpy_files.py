"""What NumPy and pickle write, read by libckpt and by themselves."""

import argparse
import collections
import gzip
import io
import pickle
import tarfile
import zipfile

import libckpt
import ml_dtypes
import numpy as np
import pytest
from foreign_support import assert_same, converted, dotted, refused
from libckpt.numpy import load, load_file, save_file

CODES = ["?", "u1", "i1", "u2", "i2", "f2", "u4", "i4", "f4", "u8", "i8", "f8", "c8"]


def random_arrays(seed, count=60):
    """Of every dtype and byte order, in C's order, Fortran's, and neither."""
    rng = np.random.default_rng(seed)
    arrays = {}
    for number in range(count):
        shape = rng.integers(0 if number % 10 == 9 else 1, 7, rng.integers(0, 5))
        dtype = np.dtype(CODES[number % len(CODES)]).newbyteorder(rng.choice(["<", ">"]))
        bits = rng.integers(0, 2 if dtype.kind == "b" else 256, shape.prod() * dtype.itemsize, "u1")
        array = bits.view(dtype).reshape(shape)
        arrays[f"a{number}"] = (
            array.transpose(rng.permutation(len(shape))) if number % 3 else array.T
        )
    return arrays


def write_pickle(protocol):
    return lambda path, **arrays: path.write_bytes(pickle.dumps(arrays, protocol))


def read_by_numpy(path):
    return dict(np.load(path, allow_pickle=True))


WRITERS = {"stored": np.savez, "deflated": np.savez_compressed}
WRITERS |= {f"protocol {protocol}": write_pickle(protocol) for protocol in (2, 3, 4, 5)}
each_writer = pytest.mark.parametrize("write", WRITERS.values(), ids=WRITERS)


@each_writer
def test_many_arrays_read_as_numpy_reads_them(tmp_path, write):
    path = tmp_path / "m.npz"
    for seed in range(3):
        write(path, **random_arrays(seed))
        for ours in (load_file(path), load(path.read_bytes()), converted(path)):
            assert_same(ours, read_by_numpy(path))


@pytest.mark.parametrize("version", [(1, 0), (2, 0), (3, 0)])
def test_an_npy_of_each_version_reads_as_numpy_reads_it(tmp_path, version):
    for array in random_arrays(0, 26).values():
        with open(tmp_path / "a.npy", "wb") as file:
            np.lib.format.write_array(file, array, version)
        assert_same(load_file(tmp_path / "a.npy"), {"state": np.load(tmp_path / "a.npy")})


@pytest.mark.parametrize("kind", ["stored", "deflated", "protocol 2"])
def test_large_arrays_are_sliced_cast_remapped_compared_and_averaged(tmp_path, kind):
    values = np.arange(1200 * 1001, dtype="f4").reshape(1200, 1001) % 2039
    arrays = {"c": values, "f": np.asfortranarray(values + 1), "big": (values + 2).astype(">f4")}
    path, plain = (
        tmp_path / "m.npz",
        {name: np.array(a, "f4", order="C") for name, a in arrays.items()},
    )
    WRITERS[kind](path, **arrays)
    save_file(plain, tmp_path / "plain.safetensors")
    assert not libckpt.diff(path, tmp_path / "plain.safetensors")
    libckpt.average([path, tmp_path / "plain.safetensors", path], tmp_path / "mean.safetensors")
    assert_same(load_file(tmp_path / "mean.safetensors"), plain)
    with libckpt.safe_open(path, "np") as file:
        for name, array in plain.items():
            for index in (np.s_[1100:, 5:900:7], np.s_[3:9]):
                np.testing.assert_array_equal(file.get_slice(name)[index], array[index])
    rows = np.random.default_rng(0).permutation(len(values))
    targets = {name: np.zeros(values.shape, "f2") for name in arrays}
    libckpt.restore(targets, path, remap={"c": rows.tolist(), "f": rows.tolist()})
    assert_same(targets, {n: (a if n == "big" else a[rows]).astype("f2") for n, a in plain.items()})


@pytest.mark.parametrize("protocol", [2, 3, 4, 5])
def test_containers_and_keys_give_pythons_names_and_objects_are_inert(tmp_path, protocol, caplog):
    one = np.ones(1)
    keys = [0, -7, 2**40, True, None, 0.999, 1e-05, 100.0, 1e22, 1 / 3, (1, "a"), (2,), "é\0x", ""]
    others = [np.random.default_rng(0), np.random.RandomState(0), {1, 2}, frozenset("a"), 2**90]
    others += [argparse.Namespace(w=one), b"x" * 5000, "y" * 5000, bytearray(3), 1j, np.float32(1)]
    saved = {"keys": {key: one * number for number, key in enumerate(keys)}, "others": others}
    saved |= {"ordered": collections.OrderedDict(a=one), "list": [[one], (one, one, one, one)]}
    saved |= {
        "default": collections.defaultdict(list, a=[one]),
        "count": collections.Counter(a=one),
    }
    saved["pair"] = ("tokens", np.ones(2, "u2"))  # Which is not Paddle's bfloat16.
    saved["many"] = {str(number): np.full(1, number) for number in range(1500)}
    (tmp_path / "m.pkl").write_bytes(pickle.dumps(saved, protocol))
    assert_same(load_file(tmp_path / "m.pkl"), dotted(saved, np.ndarray))
    assert "numbers: others.0 (numpy.random" in caplog.text


@pytest.mark.parametrize("protocol", [2, 5])
def test_a_pickle_knows_the_dtypes_that_an_npz_loses(tmp_path, protocol):
    names = "bfloat16", "float8_e4m3fn", "float8_e5m2"
    arrays = {name: np.arange(4).astype(getattr(ml_dtypes, name)) for name in names}
    write_pickle(protocol)(tmp_path / "m.pkl", **arrays)
    assert_same(load_file(tmp_path / "m.pkl"), arrays)
    for name in names[:2]:
        np.savez(tmp_path / "m.npz", w=arrays[name])
        refused(tmp_path / "m.npz", "wrong_format", '"w": NumPy has not recorded its dtype')
    np.savez(tmp_path / "m.npz", w=arrays["float8_e5m2"])
    assert_same(load_file(tmp_path / "m.npz"), {"w": arrays["float8_e5m2"]})


@each_writer
def test_what_is_not_numbers_is_left_out_and_wider_numbers_are_refused(tmp_path, write, caplog):
    path = tmp_path / "m.npz"
    records = np.zeros(2, [("a]", "f4"), ("b'", [("c", "i2", 3)])])
    write(path, w=np.ones(1), records=records, day=np.array(["2020"], "M8[D]"), text=np.array("é"))
    assert list(load_file(path)) == ["w"]
    assert "numbers: records, day, text" in caplog.text
    write(path, w=np.ones(1), z=np.ones(1, complex))
    refused(path, "wrong_format", '"z": safetensors has no dtype for NumPy\'s "c16"')


@pytest.mark.parametrize("dump", [np.save, lambda file, array: pickle.dump(array, file)])
def test_a_file_of_several_dumps_warns_of_the_later_ones(tmp_path, dump, caplog):
    with open(tmp_path / "both", "wb") as file:
        dump(file, np.ones(2))
        dump(file, np.zeros(2))
    assert_same(load_file(tmp_path / "both"), {"state": np.ones(2)})
    assert "what follows the first" in caplog.text


def test_a_pickle_of_python_2_is_read(tmp_path):
    """Its strings are bytes, as are its keys, and its OrderedDict takes a list of pairs."""
    array = pickle.dumps(np.arange(3, dtype="u1"), 3)[2:-1].replace(b"C\3\0\1\2", b"U\3\0\1\2")
    pairs = b"]((U\2w\xe9" + array + b"l(I1099511627776\n" + array + b"le"
    (tmp_path / "m.pkl").write_bytes(b"\x80\2ccollections\nOrderedDict\n" + pairs + b"\x85R.")
    theirs = pickle.loads((tmp_path / "m.pkl").read_bytes(), encoding="latin1")
    assert_same(load_file(tmp_path / "m.pkl"), dotted(theirs, np.ndarray))


def test_an_archive_past_the_limits_of_32_bits_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(zipfile, "ZIP64_LIMIT", 100)  # So that sizes and offsets go into extras.
    arrays = random_arrays(0)
    np.savez_compressed(tmp_path / "m.npz", **arrays)
    with zipfile.ZipFile(tmp_path / "m.npz", "a") as archive:
        archive.comment = b"a comment"
    assert b"PK\6\6" in (tmp_path / "m.npz").read_bytes()
    assert_same(load_file(tmp_path / "m.npz"), arrays)


def archive_of(name, content, compression=zipfile.ZIP_STORED):
    file = io.BytesIO()
    with zipfile.ZipFile(file, "w", compression) as archive:
        archive.writestr(name, content)
    return file.getvalue()


def tar_of_nothing():
    file = io.BytesIO()
    with tarfile.open(fileobj=file, mode="w") as archive:
        archive.addfile(tarfile.TarInfo("sys_info"))
    return file.getvalue()


@pytest.mark.parametrize(
    ("content", "advice"),
    [
        (archive_of("notes.txt", "x"), "unpack it, and name a file in it"),
        (archive_of("w.npy", "x", zipfile.ZIP_BZIP2), "not with deflate"),
        (gzip.compress(pickle.dumps({}), mtime=1 << 30), "gzip; unpack it"),
        (gzip.compress(pickle.dumps({}), mtime=0), "gzip; unpack it"),
        (tar_of_nothing(), "a tar archive"),
        (b"GGUF\3\0\0\0" + bytes(16), "GGUF.*gguf_file=NAME"),
        (pickle.dumps(np.ones(2), 5, buffer_callback=lambda _: None), "out of band"),
    ],
    ids=["zip", "bzip2", "gzip", "gzip -n", "tar", "gguf", "buffers"],
)
def test_what_is_recognised_but_not_read_gets_advice(tmp_path, content, advice):
    (tmp_path / "model").write_bytes(content)
    refused(tmp_path / "model", "wrong_format", advice)
