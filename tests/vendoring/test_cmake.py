"""libckpt inside a CMake project."""

import re
import shutil
import sys

import parent
import pytest
from manual import ROOT
from parent import recipe, run, symbols

# The library refuses to compile with fast math, so each build shows that it is spared that.
HEAD = """
cmake_minimum_required(VERSION 3.25)
project(parent C)
set(CMAKE_C_STANDARD 99)
add_compile_options(-ffast-math)
set(CMAKE_EXPORT_COMPILE_COMMANDS ON)
add_executable(loop loop.c)
"""
MORE_PROGRAMS = """
configure_file(loop.c copy.c COPYONLY)
add_executable(shared copy.c)
target_link_libraries(shared libckpt::libckpt)
add_executable(static copy.c)
target_link_libraries(static libckpt::static -static)
add_executable(save save_one_file.c)
target_link_libraries(save libckpt::static)
"""
IPO = "-DCMAKE_INTERPROCEDURAL_OPTIMIZATION=ON"


def build(folder, lines, *options):
    parent.write_programs(folder)
    (folder / "CMakeLists.txt").write_text(HEAD + lines)
    run("cmake", "-B", "build", "-G", "Ninja", *options, cwd=folder)
    assert "warning" not in run("ninja", "-C", "build", cwd=folder)
    return folder / "build"


@pytest.fixture(scope="module")
def plain(tmp_path_factory):
    folder = tmp_path_factory.mktemp("with space")
    parent.copy_source(folder / "libckpt")
    lines = recipe("cmake", "add_subdirectory") + MORE_PROGRAMS
    return build(folder, lines, "-DCMAKE_C_COMPILER=clang", "-DCKPT_S3=OFF")


@pytest.fixture(scope="module", params=["gcc", "clang"])
def fetched_with_ipo(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp(request.param)
    source = tmp_path_factory.mktemp("source")
    parent.copy_source(source / "libckpt")
    shutil.make_archive(folder / "libckpt", "gztar", source)
    options = f"-DCMAKE_C_COMPILER={request.param}", "-DCMAKE_BUILD_TYPE=Debug", IPO
    return build(folder, recipe("cmake", "include(FetchContent)"), *options)


def test_a_subdirectory_builds_the_loop(plain):
    parent.check_loop(plain / "loop")
    assert "libckpt" not in run("readelf", "-d", plain / "loop")


def test_the_shared_library_is_like_the_installed_one(plain):
    parent.check_loop(plain / "shared")
    assert "[libckpt.so.1]" in run("readelf", "-d", plain / "shared")
    exported = symbols(plain / "libckpt/libckpt.so", "-D")
    assert {name.split("@@CKPT_")[0] for name in exported if "@@" in name} == parent.PUBLIC
    assert all(name.startswith("CKPT_") for name in exported if "@@" not in name)


def test_a_program_links_with_static(plain):
    parent.check_static(plain / "static")


def test_what_is_unused_is_dropped(plain):
    parent.check_only_a_save_is_linked(plain / "save")


def test_the_parent_gets_the_public_headers_and_no_flags(plain):
    flags = parent.flags_of_loop(plain)
    assert "libckpt/include" in flags and "bindings/cpp" in flags and "-std=gnu99" in flags
    assert not re.search(r' -[DfO]|-include|libckpt/lib[" /]', flags.replace(" -ffast-math", ""))


def test_fetch_content_builds_the_loop_with_ipo(fetched_with_ipo):
    assert "-flto" in parent.flags_of_loop(fetched_with_ipo)
    parent.check_loop(fetched_with_ipo / "loop")


def test_a_library_that_nothing_links_is_not_built(fetched_with_ipo):
    assert [path.name for path in fetched_with_ipo.glob("_deps/*-build/libckpt.*")] == ["libckpt.a"]


def test_s3_is_built_unless_it_is_switched_off(plain, fetched_with_ipo):
    assert parent.has_s3(fetched_with_ipo / "loop")
    assert not parent.has_s3(plain / "loop")


def test_every_symbol_has_the_prefix(fetched_with_ipo):
    defined = symbols(fetched_with_ipo / "_deps/libckpt-build/libckpt.a", "-g")
    # GCC ties each file's debug information to a symbol that no C name can equal.
    names = {name for name in defined if name.isidentifier()}
    assert {name for name in names if not name.startswith("ckpt_internal_")} == parent.PUBLIC


def test_meson_gives_the_same_prefixes_for_macos(plain, tmp_path):
    run(sys.executable, ROOT / "lib/prefix.py", tmp_path / "meson.h")
    headers = tmp_path / "meson.h", plain / "libckpt/internal_prefix.h"
    mesons, cmakes = (set(header.read_text().splitlines()) for header in headers)
    assert mesons == cmakes
