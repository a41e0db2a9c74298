"""A user's project outside the checkout, and what must hold however it builds libckpt."""

import json
import re
import shutil
import subprocess
import tempfile
from pathlib import Path

from manual import ROOT, blocks

PAGE = ROOT / "doc/guides/vendoring.md"
PUBLIC = set(re.findall(r"\bckpt_\w+", (ROOT / "lib/libckpt.map").read_text()))
# Names that the library uses too, for functions and variables that every save needs.
OWN_NAMES = """
#include <stdlib.h>
void mem_free(void) { abort(); }
void path_join(void) { abort(); }
void crc32_update(void) { abort(); }
int os_calls = 1;
"""


def run(*command, cwd=None, env=None):
    """Gives all that the command printed."""
    result = subprocess.run(
        command, cwd=cwd, env=env, text=True, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    )
    assert result.returncode == 0, result.stdout
    return result.stdout


def recipe(language, start=""):
    [code] = [code for _, code in blocks(PAGE, language) if code.startswith(start)]
    return code


def write_programs(folder):
    (folder / "loop.c").write_text((ROOT / "doc/examples/loop.c").read_text() + OWN_NAMES)
    shutil.copy(Path(__file__).with_name("save_one_file.c"), folder)


def copy_source(destination):
    """Without the tests and the manual, which a parent must not need."""
    for name in "include", "lib", "bindings/cpp":
        shutil.copytree(ROOT / name, destination / name)
    for name in "CMakeLists.txt", "meson.build", "meson_options.txt":
        shutil.copy(ROOT / name, destination)


def symbols(file, *options):
    return set(re.findall(r"^[\w-]+ \w (\S+)$", run("nm", "--defined-only", *options, file), re.M))


def flags_of_loop(build):
    entries = json.loads((build / "compile_commands.json").read_text())
    [flags] = {entry["command"] for entry in entries if "loop.c.o" in entry["command"]}
    return flags


def check_loop(program):
    with tempfile.TemporaryDirectory() as folder:
        run(program, cwd=folder)
        last = Path(folder) / "out/checkpoint-500/model.safetensors"
        written = last.stat().st_mtime_ns
        shutil.rmtree(Path(folder) / "release")
        run(program, cwd=folder)
        assert last.stat().st_mtime_ns == written  # It resumed, and had no steps left.
        assert b'"weights"' in (Path(folder) / "release/model.safetensors").read_bytes()


def check_static(program):
    assert "no dynamic section" in run("readelf", "-d", program)
    check_loop(program)


def check_only_a_save_is_linked(program):
    """ckpt_store_register shares its source with what a save needs."""
    run(program, cwd=program.parent)
    assert (program.parent / "model.safetensors").is_file()
    linked = symbols(program)
    assert "ckpt_dict_save" in linked
    assert not linked & {"ckpt_store_register", "ckpt_reader_open", "ckpt_run_open", "ckpt_sweep"}


def has_s3(file):
    contents = file.read_bytes()
    assert (b"AWS4-HMAC-SHA256" in contents) != (b"built without S3" in contents)
    return b"AWS4-HMAC-SHA256" in contents
