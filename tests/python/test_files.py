"""safe_open, the extras of the file functions, and verify, through NumPy."""

import gc
import json
from concurrent.futures import ThreadPoolExecutor

import libckpt
import numpy as np
import pytest
import safetensors
import safetensors.numpy
from libckpt.numpy import load, load_file, save, save_file
from numpy.testing import assert_equal

PACKAGES = pytest.mark.parametrize("package", [libckpt, safetensors])
BACKENDS = pytest.mark.parametrize("backend", ["mmap", "pread"])


def tensors():
    return {name: np.arange(2000.0).reshape(40, 50) + ord(name) for name in "abc"}


@pytest.fixture
def path(tmp_path):
    save_file(tensors(), tmp_path / "model.safetensors")
    return tmp_path / "model.safetensors"


@pytest.fixture
def damaged(path):
    """A file with one bit of "c" flipped."""
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)
    return path


@pytest.mark.parametrize("metadata", [None, {"a": "b"}, {"format": "np"}, {"format": "pt"}])
@pytest.mark.parametrize("write", [save_file, safetensors.numpy.save_file])
def test_metadata_is_what_was_given(path, write, metadata):
    write(tensors(), path, metadata)
    assert libckpt.safe_open(path, "np").metadata() == metadata


@PACKAGES
@pytest.mark.parametrize(
    "options",
    [{"framework": "PT"}, {"device": 0}, {"device": "cuda"}, {"device": "x"}, {"backend": "x"}],
    ids=str,
)
def test_bad_option_is_refused(path, package, options):
    with pytest.raises(package.SafetensorError):
        package.safe_open(path, **{"framework": "np", **options})


@PACKAGES
def test_bad_file_is_refused(path, package):
    with pytest.raises(FileNotFoundError):
        package.safe_open(path.with_name("absent"), "np")
    path.write_bytes(path.read_bytes()[:-1])
    with pytest.raises(package.SafetensorError):
        package.safe_open(path, "np")


@PACKAGES
@pytest.mark.parametrize("method", ["get_tensor", "get_slice"])
def test_bad_name_is_refused(path, package, method):
    get = getattr(package.safe_open(path, "np", None), method)
    with pytest.raises(package.SafetensorError, match="absent"):
        get("absent")
    with pytest.raises(TypeError):
        get(1)


@PACKAGES
@pytest.mark.parametrize(
    "index", [40, -41, (0, 0, 0), np.s_[::0], np.s_[::-1], (..., ...), 1.0, "a", [40]], ids=str
)
def test_bad_index_is_refused(path, package, index):
    with pytest.raises(package.SafetensorError):
        package.safe_open(path, "np").get_slice("a")[index]


@PACKAGES
def test_closed_file_refuses_but_its_slices_live_on(path, package):
    with package.safe_open(path, "np") as file:
        part = file.get_slice("b")
    calls = [file.keys, file.offset_keys, file.metadata, file.get_tensors]
    for call in [*calls, lambda: file.get_tensor("a"), lambda: file.get_slice("a")]:
        with pytest.raises(package.SafetensorError, match="closed"):
            call()
    assert_equal(part[3], tensors()["b"][3])


@PACKAGES
@BACKENDS
def test_results_are_writable_and_independent(path, package, backend):
    file = package.safe_open(path, "np", backend=backend)
    for array in (file.get_tensor("a"), file.get_tensors()["a"], file.get_slice("a")[:]):
        array[:] = -1
    assert_equal(file.get_tensor("a"), tensors()["a"])
    assert_equal(file.get_tensors(), tensors())
    assert_equal(load_file(path), tensors())


def test_loaded_bytes_are_writable_and_leave_their_source_alone():
    data = save(tensors())
    load(data)["a"][:] = -1
    assert_equal(load(data), tensors())


@BACKENDS
def test_arrays_outlive_their_file_and_a_save_over_it(path, backend):
    loaded = load_file(path, backend=backend)
    save_file({"a": loaded["b"]}, path)
    assert_equal(load_file(path), {"a": tensors()["b"]})
    path.write_bytes(b"")
    gc.collect()
    assert_equal(loaded, tensors())


def test_closing_beside_readers_gives_values_or_an_error(path):
    def read(file):
        try:
            assert_equal(file.get_tensors(), tensors())
        except libckpt.Error as error:
            assert "closed" in str(error)

    with ThreadPoolExecutor(4) as pool:
        for _ in range(30):
            with libckpt.safe_open(path, "np") as file:
                jobs = [pool.submit(read, file) for _ in range(8)]
                jobs[0].result()
            for job in jobs:
                job.result()


@BACKENDS
def test_every_way_of_loading_notices_a_flipped_bit(damaged, backend):
    file = libckpt.safe_open(damaged, "np", backend=backend)
    for call in (
        lambda: load_file(damaged, backend=backend),
        lambda: load(damaged.read_bytes()),
        lambda: file.get_tensor("c"),
        lambda: file.get_slice("c")[0],
        lambda: libckpt.verify(damaged),
    ):
        with pytest.raises(libckpt.Error, match='"c"'):
            call()


def test_one_tensor_is_read_without_the_others(damaged):
    assert_equal(libckpt.safe_open(damaged, "np").get_tensor("b"), tensors()["b"])


def test_verification_can_be_turned_off(damaged):
    expected = safetensors.numpy.load_file(damaged)
    assert_equal(load_file(damaged, verify=False), expected)
    assert_equal(load(damaged.read_bytes(), verify=False), expected)
    assert_equal(libckpt.safe_open(damaged, "np", verify=False).get_tensor("c"), expected["c"])


def test_file_without_checksums_is_not_verified(path):
    assert libckpt.verify(path) is True
    safetensors.numpy.save_file(tensors(), path)
    assert libckpt.verify(path) is False


@pytest.mark.parametrize("size", [20_000, "20KB"])
def test_shards_open_by_name_folder_or_index(path, size):
    save_file(tensors(), path, {"a": "b"}, max_shard_size=size, durable=False)
    index = path.with_name("model.safetensors.index.json")
    assert len(set(json.loads(index.read_text())["weight_map"].values())) == 3
    for name in (path, path.parent, index):
        assert_equal(load_file(name), tensors())
        with libckpt.safe_open(name, "np") as file:
            assert (file.keys(), file.metadata()) == (["a", "b", "c"], {"a": "b"})
            assert_equal(file.get_slice("c")[5:7], tensors()["c"][5:7])


@pytest.mark.parametrize("size", [-1, 2**64, "big"])
def test_bad_shard_size_writes_nothing(tmp_path, size):
    with pytest.raises(ValueError):
        save_file(tensors(), tmp_path / "x", max_shard_size=size)
    assert not list(tmp_path.iterdir())


def test_views_are_saved_by_value(path):
    base = tensors()["a"]
    views = {
        "all": base,
        "again": base,
        "t": base.T,
        "back": base[::-2, 3],
        "big": base.astype(">f4"),
    }
    save_file(views, path)
    assert_equal(safetensors.numpy.load_file(path), views)


def test_dedupe_stores_once_and_loads_apart(path):
    base = tensors()["a"]
    save_file({"a": base, "b": base}, path, dedupe=True)
    assert len(safetensors.numpy.load_file(path)) == 1
    loaded = load_file(path)
    loaded["a"][:] = -1
    assert_equal(loaded["b"], base)
