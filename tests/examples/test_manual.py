"""The manual's C and C++ examples are true, and so are its recipes for building them.

A block is an excerpt of a program that other tests run, or it takes the place of the next `BLOCK`
in its page's scaffolds/FOLDER-PAGE.LANGUAGE.in, which is compiled and run against an installed
copy of the build that CKPT_LIBRARY belongs to.
"""

import os
import re
import shutil
import subprocess
import textwrap
from pathlib import Path

import pytest
from manual import ROOT, blocks, name_of, pages

BUILD = Path(os.environ["CKPT_LIBRARY"]).resolve().parents[1]
SCAFFOLDS = Path(__file__).parent / "scaffolds"
EXAMPLES = ROOT / "doc/examples"
TESTED = [*EXAMPLES.glob("*.c*"), ROOT / "tests/python/frameworks/libtorch.cpp"]
QUICK_TO_COMPILE = ROOT / "tests/abi/consumer.c"
COMPILERS = {"c": "cc -std=c11", "cpp": "c++ -std=c++17 -DOMPI_SKIP_MPICXX"}
# One rank needs no launcher and no network.
ONE_RANK = "OMPI_MCA_ess_singleton_isolated=1 OMPI_MCA_pml=ob1 OMPI_MCA_btl=self"


@pytest.fixture(scope="module")
def installed(tmp_path_factory):
    """The environment of a user who has installed libckpt."""
    root = tmp_path_factory.mktemp("root")
    install = ["meson", "install", "-C", BUILD, "--no-rebuild", "--quiet", "--destdir", root]
    subprocess.run(install, check=True)
    [package] = root.rglob("libckpt.pc")
    [header] = root.rglob("libckpt.h")
    prefix, libraries = header.parents[1], package.parents[1]
    package.write_text(re.sub("^prefix=.*", f"prefix={prefix}", package.read_text(), flags=re.M))
    paths = {
        "CMAKE_PREFIX_PATH": prefix,
        "PKG_CONFIG_PATH": package.parent,
        "LD_LIBRARY_PATH": libraries,
        "MANPATH": prefix / "share/man",
    }
    return os.environ | {name: str(path) for name, path in paths.items()}


@pytest.fixture
def shell(installed, tmp_path):
    return lambda script: subprocess.run(
        ["bash", "-ec", script], cwd=tmp_path, env=installed, check=True
    )


def is_an_excerpt(code):
    forms = [code, textwrap.indent(code, "    ")]
    return any(form in program.read_text() for program in TESTED for form in forms)


def only_block(page, language, start=""):
    [code] = [code for _, code in blocks(ROOT / page, language) if code.startswith(start)]
    return code


@pytest.mark.parametrize(
    ("page", "language"),
    [pytest.param(page, name, id=name_of(page)) for name in COMPILERS for page in pages(name)],
)
def test_the_examples_of_a_page_run(page, language, shell, tmp_path):
    loose = [
        f'\n#line {above + 1} "{page}"\n{code}'
        for above, code in blocks(page, language)
        if not is_an_excerpt(code)
    ]
    scaffold = SCAFFOLDS / f"{page.parent.name}-{page.stem}.{language}.in"
    assert bool(loose) == scaffold.exists()
    if not loose:
        return
    *leads, end = scaffold.read_text().split("BLOCK\n")
    source = "".join(lead + code for lead, code in zip(leads, loose, strict=True)) + end
    (tmp_path / f"page.{language}").write_text(source)
    flags = "-Wall -Werror $(pkg-config --cflags --libs libckpt ompi-c)"
    shell(f"{COMPILERS[language]} page.{language} {flags}; {ONE_RANK} ./a.out")


@pytest.mark.parametrize(
    ("page", "compiler"), [("doc/guides/c.md", "cc "), ("doc/guides/cpp.md", "c++ ")]
)
def test_pkg_config_builds_the_loop(page, compiler, shell):
    recipe = only_block(page, "sh", compiler)
    shell(f"cp '{EXAMPLES}'/loop.* .; {recipe} ./a.out; test -f release/model.safetensors")


@pytest.mark.parametrize("language", COMPILERS)
def test_a_loop_saves_a_last_step_that_is_off_the_cadence(language, shell, tmp_path):
    loop = (EXAMPLES / f"loop.{language}").read_text()
    (tmp_path / f"loop.{language}").write_text(loop.replace("500", "530"))
    build = f"{COMPILERS[language]} loop.{language} $(pkg-config --cflags --libs libckpt)"
    shell(f"{build}; ./a.out; ./a.out; test -d out/checkpoint-530")


def test_cmake_builds_a_program(shell, tmp_path):
    head = "cmake_minimum_required(VERSION 3.19)\nproject(p CXX)\nadd_executable(loop loop.cpp)\n"
    (tmp_path / "CMakeLists.txt").write_text(head + only_block("doc/guides/cpp.md", "cmake"))
    shutil.copy(QUICK_TO_COMPILE, tmp_path / "loop.cpp")
    shell("cmake -B b -G Ninja; ninja -C b; b/loop")


def test_meson_builds_a_program(shell, tmp_path):
    (tmp_path / "meson.build").write_text(
        "project('p', 'c')\n" + only_block("doc/guides/vendoring.md", "meson")
    )
    shutil.copy(QUICK_TO_COMPILE, tmp_path / "loop.c")
    shell("meson setup b; ninja -C b; b/loop")


def test_a_host_of_lua_builds(shell):
    recipe = only_block("doc/guides/lua.md", "sh", "cc ")
    shell(
        f"cp '{EXAMPLES}'/{{host,mlp}}.* .; {recipe} ./a.out host.lua out 200; ls out/checkpoint-*"
    )


def test_the_man_page_is_installed(installed):
    page = Path(installed["MANPATH"]) / "man1/ckpt.1"
    assert page.read_text() == (ROOT / "bindings/cli/ckpt.1").read_text()
