"""Each scenario of the .txt files here gives the same transcript in C, Python and Lua.

"== NAME" starts a scenario, "> COMMAND" is given to the language's driver, and any other line is
what the driver must print next. With "(2 ranks)" after the name, each rank is a process in a folder
of its own, and a line that starts with "[1] " is for that rank alone.

    > open PATH [keep_last=N keep_best=N metric=NAME mode=min weights=A,B per_rank=A
                 export_best=DIR]
    > item NAME SIZE VALUE     adds or refills an item that holds one vector, "w"
    > save STEP [METRIC=VALUE]
    > resume [fallback=A,B item=NAME resize=PATTERN]
    > evaluate [metric=NAME as=NAME prune_at=STEP fail_at=STEP]     a score is the model's w[0]
    > export FOLDER            the latest checkpoint
    > show | list | best       print the items, the steps with their scores, or the best step
    > sh COMMAND

A failure prints "error STATUS", and a warning "warning: TEXT".
"""

import os
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

import pytest

HERE = Path(__file__).resolve().parent
BUILD = Path(os.environ["CKPT_LIBRARY"]).resolve().parents[1]
DRIVERS = {
    "c": [BUILD / "tests/scenarios/driver"],
    "python": [sys.executable, HERE / "driver.py"],
    "lua5.4": ["lua5.4", HERE / "driver.lua", BUILD / "bindings/lua/5.4"],
    "luajit": ["luajit", HERE / "driver.lua", BUILD / "bindings/lua/jit"],
}


def scenarios():
    for file in sorted(HERE.glob("*.txt")):
        for block in re.split(r"^== ", file.read_text(), flags=re.M)[1:]:
            name, *lines = filter(None, block.splitlines())
            ranks = re.search(r"\((\d+) ranks\)", name)
            yield pytest.param(lines, int(ranks[1]) if ranks else 1, id=f"{file.stem}: {name}")


def lines_for(rank, lines):
    own = (line.removeprefix(f"[{rank}] ") for line in lines)
    return [line for line in own if not line.startswith("[")]


class Exchange:
    """A driver prints "allgather HEX", and reads back a line with every rank's bytes."""

    def __init__(self, ranks):
        self._parts, self._barrier = [""] * ranks, threading.Barrier(ranks, timeout=60)

    def allgather(self, rank, mine):
        self._parts[rank] = mine
        self._barrier.wait()
        everyone = "".join(self._parts)
        self._barrier.wait()
        return everyone


def transcript(driver, lines, rank, ranks, exchange, root):
    """Drivers print each command before they run it."""
    folder = root / f"rank-{rank}"
    folder.mkdir()
    script = root / f"script-{rank}"
    script.write_text("".join(f"{line[2:]}\n" for line in lines if line.startswith("> ")))
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE, "text": True}
    printed = []
    with subprocess.Popen([*driver, script, str(rank), str(ranks)], cwd=folder, **pipes) as process:
        for line in map(str.rstrip, process.stdout):
            if line.startswith("allgather "):
                print(exchange.allgather(rank, line.split()[1]), file=process.stdin, flush=True)
            else:
                printed.append(line.replace(f"{folder}/", ""))
    assert process.returncode == 0, printed
    return printed


@pytest.mark.parametrize("language", DRIVERS)
@pytest.mark.parametrize(("lines", "ranks"), list(scenarios()))
def test_scenario(language, lines, ranks, tmp_path):
    expected, exchange = [lines_for(rank, lines) for rank in range(ranks)], Exchange(ranks)

    def play(rank):
        return transcript(DRIVERS[language], expected[rank], rank, ranks, exchange, tmp_path)

    with ThreadPoolExecutor(ranks) as pool:
        assert list(pool.map(play, range(ranks))) == expected
