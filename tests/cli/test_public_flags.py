"""The commands, operands and flags are a promise: public_flags.txt may only gain them."""

import re
from pathlib import Path

from support import COMMANDS, ckpt


def synopsis(*command):
    text = ckpt(*command, "--help").stdout
    usage = re.match(r"Usage: (.*) \[FLAGS\]", text)[1]
    flags = re.findall(r"^  (--\S+(?: \S+)*)", text.split("Flags:\n")[1], re.M)
    return [usage, *(f"    {flag}" for flag in sorted(flags))]


def public_lines():
    return synopsis() + [line for command in sorted(COMMANDS) for line in synopsis(command)]


def test_the_commands_and_flags_are_those_promised():
    assert public_lines() == Path(__file__).with_name("public_flags.txt").read_text().splitlines()
