"""What the program does to a terminal, and what Ctrl-C does to the program."""

import contextlib
import os
import re
import signal
import subprocess
import termios
import time
from pathlib import Path

from support import PROGRAM, parse

ODD = "a\x1b[2J\n\x7f\x9b\u202e"
ODD_ESCAPED = r"a\x1b[2J\n\x7f\u009b\u202e"


def assert_harmless(result):
    assert not re.search("[\0-\t\x0b-\x1f\x7f-\x9f\u202e]", result.stdout + result.stderr)


def shown(terminal):
    """All that the terminal has received."""
    screen, device = terminal
    os.write(device, b"$")
    received = b""
    while not received.endswith(b"$"):
        received += os.read(screen, 4096)
    return received[:-1].decode()


def catches(process, number):
    status = Path(f"/proc/{process.pid}/status").read_text()
    return int(re.search(r"SigCgt:\s*(\w+)", status)[1], 16) >> (number - 1) & 1


@contextlib.contextmanager
def paused(terminal):
    termios.tcflow(terminal[1], termios.TCOOFF)
    yield
    termios.tcflow(terminal[1], termios.TCOON)


def interrupt(number, terminal, *arguments):
    """Runs a command, which must be cancelled by the signal and then die of it."""
    # The program cannot get past drawing its bar, so the signal arrives before the work ends.
    with paused(terminal):
        process = subprocess.Popen(
            [PROGRAM, *arguments, "--json"],
            stdout=subprocess.PIPE,
            stderr=terminal[1],
            preexec_fn=lambda: signal.signal(number, signal.SIG_DFL),
        )
        while process.poll() is None and not catches(process, number):
            time.sleep(0.01)
        process.send_signal(number)
    assert parse(process.communicate(timeout=60)[0])["error"]["status"] == "cancelled"
    assert process.returncode == -number
