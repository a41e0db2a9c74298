"""Builds release 1.0 from the history of this checkout."""

import os
import subprocess
from pathlib import Path

import pytest

CHECKOUT = Path(__file__).resolve().parents[2]
COMMIT_OF_1_0 = "37d4070"


@pytest.fixture(scope="session")
def old(tmp_path_factory):
    """The sources of 1.0, with their build in build/."""
    root = tmp_path_factory.mktemp("1.0")
    sources = subprocess.check_output(["git", "-C", CHECKOUT, "archive", COMMIT_OF_1_0])
    subprocess.run(["tar", "-x", "-C", root], input=sources, check=True)
    features = ["-Dauto_features=disabled", "-Dcli=enabled", "-Dlua=enabled", "-Doptimization=0"]
    subprocess.run(["meson", "setup", "build", *features], cwd=root, check=True)
    subprocess.run(["meson", "compile", "-C", "build"], cwd=root, check=True)
    return root


@pytest.fixture(scope="session")
def old_environment(old):
    """In which Python imports the package and the library of 1.0."""
    return os.environ | {
        "PYTHONPATH": f"{old}/bindings/python:{CHECKOUT}/tests/golden",
        "CKPT_LIBRARY": f"{old}/build/lib/libckpt.so",
    }
