"""The lint of the folders' order finds each kind of fault, in a small project of its own."""

import json
import subprocess
import sys
from pathlib import Path

import pytest

SCRIPT = Path(__file__).resolve().parents[2] / ".ci/layers.py"
PACKAGE = "bindings/python/libckpt"
SOUND = {
    "doc/development.md": "| `lib/os/` |\n| `lib/low/` |\n| `lib/high/` |\n"
    "| `libckpt/_low/` |\n| `libckpt/_high/` |\n",
    "lib/os/calls.h": "#include <pthread.h>\npthread_t start(void);",
    "lib/os/calls.c": "#include <unistd.h>",
    "lib/low/a.c": "#include <stdint.h>\nint a(void) { return 1; }",
    "lib/low/b.c": "int a(void); int b(void) { return a(); }",
    "lib/high/c.h": "int c(void);",
    "lib/high/c.c": '#include "high/c.h"\nint b(void); int c(void) { return b(); }',
    f"{PACKAGE}/__init__.py": "from ._high.c import c",
    f"{PACKAGE}/_low/__init__.py": "",
    f"{PACKAGE}/_low/a.py": "import os",
    f"{PACKAGE}/_low/b.py": "from . import a",
    f"{PACKAGE}/_high/c.py": "from .._low.b import b",
}


def lint(folder, changes):
    commands = []
    for name, text in (SOUND | changes).items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_text(text)
    for source in folder.glob("lib/*/*.c"):
        built = source.with_suffix(".o")
        subprocess.run(["cc", "-c", "-Ilib", source, "-o", built], cwd=folder, check=True)
        commands.append({"file": str(source), "output": str(built)})
    (folder / "compile_commands.json").write_text(json.dumps(commands))
    return subprocess.run([sys.executable, SCRIPT, "."], cwd=folder, capture_output=True, text=True)


def test_folders_in_order_pass(tmp_path):
    result = lint(tmp_path, {})
    assert (result.returncode, result.stdout + result.stderr) == (0, "")


@pytest.mark.parametrize(
    ("name", "text", "complaint"),
    [
        ("lib/low/d.h", '#include "high/c.h"', "lib/low/d.h uses high/c.h"),
        ("lib/low/d.h", '#include "../high/c.h"', "lib/low/d.h uses ../high/c.h"),
        ("lib/low/d.c", "int c(void); int d(void) { return c(); }", "lib/low/d.c uses c from"),
        ("lib/low/a.c", "int b(void); int a(void) { return b(); }", "a cycle: lib/low/"),
        ("lib/low/d.h", "#include <unistd.h>", "lib/low/d.h uses unistd.h, which is for"),
        ("lib/low/d.h", '#include "os/calls.h"\npthread_t d;', "lib/low/d.h uses pthread_t"),
        ("lib/new/d.c", "int d;", "lib/new must both exist and have a row"),
        (f"{PACKAGE}/_low/d.py", "def late():\n from .._high import c", "_low/d.py uses c from"),
        (f"{PACKAGE}/_low/d.py", "import libckpt._high.c", "_low/d.py uses libckpt._high.c"),
        (f"{PACKAGE}/_high/d.py", "from .. import Run", "_high/d.py uses Run from"),
        (f"{PACKAGE}/_low/a.py", "from .b import b", f"a cycle: {PACKAGE}/_low/"),
        ("doc/development.md", SOUND["doc/development.md"] + "| `lib/gone/` |", "lib/gone must"),
    ],
)
def test_a_fault_fails_and_is_named(tmp_path, name, text, complaint):
    result = lint(tmp_path, {name: text})
    assert result.returncode == 1 and complaint in result.stdout
