"""Fixtures for the tests that run Lua from outside, in the build that CKPT_LIBRARY belongs to."""

import pytest
from programs import BUILD, INTERPRETERS


@pytest.fixture(autouse=True)
def in_an_empty_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture(params=INTERPRETERS)
def version(request):
    return request.param


@pytest.fixture
def lua(version, monkeypatch):
    """Each interpreter in turn, with its module within reach."""
    monkeypatch.setenv("LUA_CPATH", f"{BUILD}/bindings/lua/{version}/?.so")
    return INTERPRETERS[version]
