"""libckpt as a subproject of meson, under link-time optimization."""

import os

import parent
import pytest
from parent import recipe, run, symbols

SAVE = "executable('save', 'save_one_file.c', dependencies: libckpt)\n"
OPTIONS = "--force-fallback-for=libckpt", "-Db_lto=true", "-Doptimization=0", "-Dc_args=-ffast-math"


# Intermediate code would break a prelinked object differently with and without debug information.
@pytest.fixture(scope="module", params=[("gcc", "true"), ("clang", "false")], ids=lambda p: p[0])
def build(request, tmp_path_factory):
    compiler, debug = request.param
    folder = tmp_path_factory.mktemp(compiler)
    parent.write_programs(folder)
    parent.copy_source(folder / "subprojects/libckpt")
    (folder / "meson.build").write_text("project('p', 'c')\n" + recipe("meson") + SAVE)
    setup = "meson", "setup", "build", *OPTIONS, f"-Ddebug={debug}"
    run(*setup, cwd=folder, env=os.environ | {"CC": compiler})
    run("ninja", "-C", "build", cwd=folder)
    return folder / "build"


def test_a_subproject_builds_the_loop(build):
    assert "-flto" in parent.flags_of_loop(build)
    parent.check_loop(build / "loop")


def test_the_archive_defines_only_the_public_functions(build):
    assert symbols(build / "subprojects/libckpt/lib/libckpt.a", "-g") == parent.PUBLIC


def test_what_is_unused_is_dropped(build):
    parent.check_only_a_save_is_linked(build / "save")


def test_a_program_with_s3_links_with_static(build):
    run("meson", "configure", build, "--clearcache")
    run("meson", "configure", build, "-Dprefer_static=true", "-Dc_link_args=-static")
    run("ninja", "-C", build)
    assert parent.has_s3(build / "loop")
    parent.check_static(build / "loop")
