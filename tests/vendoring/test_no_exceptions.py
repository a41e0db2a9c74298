"""C++ that is compiled with -fno-exceptions."""

import subprocess

import pytest
from manual import ROOT


def check_syntax(compiler, header):
    command = [compiler, "-std=c++17", "-fno-exceptions", "-fsyntax-only", "-x", "c++", header]
    includes = ["-Iinclude", "-Ibindings/cpp", "-Wfatal-errors"]
    return subprocess.run(command + includes, cwd=ROOT, capture_output=True, text=True)


@pytest.mark.parametrize("compiler", ["g++", "clang++"])
def test_the_first_error_points_to_the_c_api_which_compiles(compiler):
    refused = check_syntax(compiler, "bindings/cpp/libckpt.hpp")
    assert refused.returncode != 0 and "use the C API" in refused.stderr
    assert check_syntax(compiler, "include/libckpt/store.h").returncode == 0
