"""What the tests of other frameworks' files share."""

import pathlib
import tempfile

import libckpt
import pytest
from libckpt.numpy import load_file


class Touch:
    """Unpickling it makes a folder, which shows that a file's code has run."""

    def __init__(self, marker):
        self.marker = marker

    def __reduce__(self):
        return exec, (f"import os; os.mkdir({str(self.marker)!r})",)


def converted(source, **rules):
    with tempfile.TemporaryDirectory() as folder:
        destination = pathlib.Path(folder, "converted.safetensors")
        libckpt.convert(source, destination, **rules)
        return load_file(destination)


def refused(source, status, message, **rules):
    with pytest.raises(libckpt.Error, match=message) as caught:
        converted(source, **rules)
    assert caught.value.status == status
    assert str(source) in str(caught.value)
    return caught.value


def dotted(value, kind, keys=()):
    """The arrays of this `kind` inside `value`, under the names that libckpt is to give them."""
    if isinstance(value, kind):
        return {".".join(keys): value}
    if not isinstance(value, dict | list | tuple):
        return {}
    children = value.items() if isinstance(value, dict) else enumerate(value)
    found = (dotted(child, kind, (*keys, str(key))) for key, child in children)
    return {name: array for each in found for name, array in each.items()}


def assert_same(ours, theirs):
    """In names, dtypes, shapes and bits, whatever order and byte order `theirs` have."""
    assert ours.keys() == theirs.keys()
    for name, array in theirs.items():
        native = (
            array.astype(array.dtype.newbyteorder("=")) if array.dtype.byteorder == ">" else array
        )
        assert (ours[name].dtype, ours[name].shape) == (native.dtype, native.shape), name
        assert ours[name].tobytes() == native.tobytes(), name
