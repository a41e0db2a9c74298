"""The golden files are only ever used through a copy."""

import hashlib
import shutil
from pathlib import Path

import pytest


@pytest.fixture
def golden(tmp_path, monkeypatch):
    """A copy of the files of 1.0, which is also the current folder."""
    copy = shutil.copytree(Path(__file__).parent / "1.0", tmp_path / "1.0")
    monkeypatch.chdir(copy)
    return copy


@pytest.fixture
def digests(golden):
    """Gives the SHA-256 of each file that is in the copy at the time."""
    return lambda: {
        str(path.relative_to(golden)): hashlib.sha256(path.read_bytes()).hexdigest()
        for path in golden.rglob("*")
        if path.is_file()
    }
