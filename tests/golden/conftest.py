"""The golden files are only ever used through a copy."""

import pytest

pytest.register_assert_rewrite("golden_support")
from golden_support import digests_of, unpack  # noqa: E402


@pytest.fixture
def golden(request, tmp_path, monkeypatch):
    """A copy of the files of the module's RELEASE, or of 1.0. It is also the current folder."""
    copy = unpack(getattr(request.module, "RELEASE", "1.0"), tmp_path)
    monkeypatch.chdir(copy)
    monkeypatch.setenv("CKPT_CACHE", str(tmp_path / "cache"))
    return copy


@pytest.fixture
def digests(golden):
    """Gives the SHA-256 of each file that is in the copy at the time."""
    return lambda: digests_of(golden)
