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
