"""The file functions against the safetensors package's. Other frameworks reuse `DropIn`."""

import importlib
import inspect
import random

import libckpt
import numpy as np
import pytest
import safetensors

SEEDS = range(8)
BACKENDS = ["mmap", "pread"]
NAME_PARTS = ["w", "B", "0", "10", ".", "/", "\\", '"', " ", "\n", "\0", "é", "中", "😀"]
S = np.s_
INDEXES = [
    *(0, -1, np.int64(1), (1, 2, 3), (), [], S[...], S[:], S[1:], S[:2, 1:3], S[1:1], S[:, 3]),
    *(S[::2], S[1::2, ::3, 1:5:2], S[::100], S[..., 1], S[0, ..., -2], S[1, 2, ..., 3]),
    *(S[-2:], S[:, :-1], S[:99], S[99:], S[-99:], S[:, 2:1], None, S[0, None, ..., None, 1:]),
    *([2, 0], S[1:, [3, 3]], S[..., [1, 2]], True),
]


def parameters(function):
    return [(p.name, p.kind, p.default) for p in inspect.signature(function).parameters.values()]


def assert_signature_extends(ours, theirs):
    expected, found = parameters(theirs), parameters(ours)
    assert found[: len(expected)] == expected
    assert {kind for _, kind, _ in found[len(expected) :]} <= {inspect.Parameter.KEYWORD_ONLY}


class DropIn:
    """What holds in every framework. A subclass says how its arrays meet NumPy's."""

    module: str
    aliases: tuple[str, ...]
    dtypes: tuple[str, ...]
    sizes = (0, 1, 1, 2, 2, 3, 3, 5, 7)

    def from_numpy(self, array):
        return array

    def to_numpy(self, tensor):
        return np.asarray(tensor)

    @pytest.fixture(autouse=True)
    def _libraries(self, tmp_path):
        self.ours = importlib.import_module(f"libckpt.{self.module}")
        self.theirs = importlib.import_module(f"safetensors.{self.module}")
        self.path = tmp_path / "model.safetensors"

    def sample(self, seed):
        choose, values = random.Random(seed), np.random.default_rng(seed)
        tensors = {}
        for dtype in self.dtypes * 2:
            name = "".join(choose.choices(NAME_PARTS, k=choose.randrange(5)))
            shape = choose.choices(self.sizes, k=choose.randrange(5))
            array = np.array(values.uniform(0, 100, shape)).astype(dtype)
            tensors[name] = self.from_numpy(array)
        return tensors

    def cube(self):
        return self.from_numpy(np.arange(120, dtype=np.float32).reshape(4, 5, 6))

    def facts(self, value):
        if isinstance(value, dict):
            return {key: self.facts(item) for key, item in value.items()}
        return type(value), value.dtype, tuple(value.shape), self.to_numpy(value).tobytes()

    def both_opened(self, **options):
        return [
            package.safe_open(self.path, self.aliases[0], **options)
            for package in (libckpt, safetensors)
        ]

    @pytest.mark.parametrize("name", ["save", "save_file", "load", "load_file"])
    def test_signature_begins_as_theirs(self, name):
        assert_signature_extends(getattr(self.ours, name), getattr(self.theirs, name))

    @pytest.mark.parametrize("seed", SEEDS)
    @pytest.mark.parametrize("writer", ["ours", "theirs"])
    @pytest.mark.parametrize("backend", BACKENDS)
    def test_both_load_the_same_from_either_file(self, seed, writer, backend):
        assert getattr(self, writer).save_file(self.sample(seed), self.path) is None
        ours = self.ours.load_file(self.path, backend=backend)
        theirs = self.theirs.load_file(self.path)
        assert type(ours) is dict
        assert self.facts(ours) == self.facts(theirs) == self.facts(self.sample(seed))
        assert self.filled(ours) == self.filled(theirs)

    def filled(self, tensors):
        """The names in order, but for empty tensors: they share an offset, so have no order."""
        return [name for name, tensor in tensors.items() if 0 not in tensor.shape]

    @pytest.mark.parametrize("seed", SEEDS)
    @pytest.mark.parametrize("writer", ["ours", "theirs"])
    def test_both_load_the_same_from_either_bytes(self, seed, writer):
        data = getattr(self, writer).save(self.sample(seed))
        assert type(data) is bytes
        assert self.facts(self.ours.load(data)) == self.facts(self.sample(seed))
        assert self.facts(self.theirs.load(data)) == self.facts(self.sample(seed))

    @pytest.mark.parametrize("seed", SEEDS)
    def test_open_file_answers_as_theirs(self, seed):
        self.theirs.save_file(self.sample(seed), self.path, {"seed": str(seed), "": "\0é"})
        ours, theirs = self.both_opened()
        assert ours.keys() == theirs.keys()
        assert ours.metadata() == theirs.metadata()
        assert ours.offset_keys() == list(ours.get_tensors())
        assert self.filled(ours.get_tensors()) == self.filled(theirs.get_tensors())
        for name in theirs.offset_keys():
            assert self.facts(ours.get_tensor(name)) == self.facts(theirs.get_tensor(name))
            assert ours.get_slice(name).get_shape() == theirs.get_slice(name).get_shape()
            assert ours.get_slice(name).get_dtype() == theirs.get_slice(name).get_dtype()

    @pytest.mark.parametrize("index", INDEXES, ids=str)
    def test_slice_is_what_indexing_the_array_gives(self, index):
        self.ours.save_file({"x": self.cube()}, self.path)
        ours, theirs = (file.get_slice("x") for file in self.both_opened())
        expected = self.from_numpy(np.array(self.to_numpy(self.cube())[index]))
        assert self.facts(ours[index]) == self.facts(expected)
        try:
            reference = theirs[index]
        except Exception:
            return  # What they accept depends on the framework and the backend.
        if index is not True:  # Which they take for 1, except in torch.
            assert self.facts(ours[index]) == self.facts(reference)

    def test_every_alias_names_the_framework(self):
        self.ours.save_file({"x": self.cube()}, self.path)
        for alias in self.aliases:
            with libckpt.safe_open(str(self.path), framework=alias, device="cpu") as file:
                assert self.facts(file.get_tensor("x")) == self.facts(self.cube())

    def test_saving_leaves_its_arguments_alone(self):
        tensors, metadata = self.sample(0), {"a": "b"}
        identities = {name: id(tensor) for name, tensor in tensors.items()}
        assert self.ours.save(tensors, metadata) == self.ours.save(self.sample(0), {"a": "b"})
        self.ours.save_file(tensors, self.path, metadata, dedupe=True)
        assert {name: id(tensor) for name, tensor in tensors.items()} == identities
        assert self.facts(tensors) == self.facts(self.sample(0))
        assert metadata == {"a": "b"}

    def test_nested_state_comes_back_nested(self):
        self.ours.save_file({"state": {0: {"m": self.cube()}}, "betas": (0.9, None)}, self.path)
        for loaded in (self.ours.load_file(self.path), self.ours.load(self.path.read_bytes())):
            assert loaded.pop("betas") == (0.9, None)
            assert self.facts(loaded) == self.facts({"state": {0: {"m": self.cube()}}})


class TestNumpy(DropIn):
    module = "numpy"
    aliases = ("np", "numpy")
    dtypes = ("?", "u1", "i1", "u2", "i2", "u4", "i4", "u8", "i8", "f2", "f4", "f8", "c8")


def test_safe_open_takes_their_parameters():
    # Their compiled signature hides its defaults.
    ours, theirs = parameters(libckpt.safe_open), parameters(safetensors.safe_open)
    assert [entry[:2] for entry in ours[:4]] == [entry[:2] for entry in theirs]
    assert [default for _, _, default in ours[2:4]] == ["cpu", "mmap"]
