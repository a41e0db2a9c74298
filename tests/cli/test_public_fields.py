"""The fields of --json are a promise: public_fields.txt may only gain them."""

import re
from pathlib import Path

from json_survey import CALLS_OF_1_0, CALLS_OF_1_1, lines_of, promised, survey
from support import COMMANDS, PROGRAM

SOURCES = Path(__file__).parents[2] / "bindings/cli"


def test_the_fields_and_their_types_are_those_promised(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    found = survey(PROGRAM, CALLS_OF_1_0 + CALLS_OF_1_1, COMMANDS)
    assert lines_of(found) == lines_of(promised())


def test_each_command_has_fields_besides_its_error():
    commands = {command for command, path in promised() if not path.startswith(".error")}
    assert commands == {*COMMANDS, "--help", "--version"}


def test_no_key_in_the_sources_escapes_the_survey():
    text = "".join(path.read_text() for path in SOURCES.glob("*.c"))
    written = set(re.findall(r'\b(?:json|report)_\w+\([\w>-]*json, "(\w+)"', text))
    listed = {path.rpartition(".")[2] for _, path in promised()}
    assert len(written) > 70 and written - listed == set()
