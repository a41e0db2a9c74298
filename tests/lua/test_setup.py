"""Setting up a build of the Lua module where busted is not installed."""

import os
import subprocess
from pathlib import Path

from programs import ROOT


def hide_busted(monkeypatch):
    os.mkdir("bin")
    for folder in os.get_exec_path():
        for program in Path(folder).glob("*"):
            if program.name != "busted" and not os.path.lexists(f"bin/{program.name}"):
                os.symlink(program, f"bin/{program.name}")
    monkeypatch.setenv("PATH", os.path.abspath("bin"))


def set_up(tests):
    command = ["meson", "setup", tests, ROOT, "-Dlua=enabled", f"-Dtests={tests}"]
    return subprocess.run(command, capture_output=True, text=True)


def test_the_specs_are_left_out_unless_tests_are_enabled(monkeypatch):
    hide_busted(monkeypatch)
    result = set_up("auto")
    assert result.returncode == 0, result
    tests = Path("auto/meson-info/intro-tests.json").read_text()
    assert "specs-" not in tests and "closing_lua_finishes_a_save" in tests
    result = set_up("enabled")
    assert result.returncode != 0 and "Program 'busted' not found" in result.stdout
