"""What reaches stdout and the terminal: escapes, numbers, the progress bar and Ctrl-C."""

import os
import re
import signal

import numpy as np
import pytest
from libckpt import Run
from libckpt.numpy import save_file
from support import ckpt, floats, listing, make_run, parse, report, row, snapshot
from terminals import ODD, ODD_ESCAPED, assert_harmless, interrupt, shown


def test_controls_in_names_and_metadata_are_escaped(file):
    save_file({f"{ODD}\0.w": floats(1, 2)}, file, {ODD + "\0": "\0" + ODD})
    result = ckpt("inspect", file)
    assert_harmless(result)
    assert row(result.stdout, ODD_ESCAPED + r"\x00.w")[1] == "F32"
    assert "\\x00" + ODD_ESCAPED in result.stdout

    assert_harmless(ckpt("inspect", file, "--json"))
    found = report("inspect", file)
    assert found["tensors"][0]["name"] == f"{ODD}\0.w"
    assert found["metadata"] == {ODD + "\0": "\0" + ODD}


def test_controls_in_paths_metrics_and_messages_are_escaped(tmp_path):
    run = tmp_path / ODD
    for step in (1, 2):
        Run(run).save(step, {"model": {"w": floats(1, 2)}}, metrics={"m\x9b": step})
    for result in (
        ckpt("ls", run, "--metric", "m\x9b", "--mode", "min"),
        ckpt("prune", run, "--keep-best", 1, "--metric", "m\x9b", "--mode", "min"),
        ckpt("inspect", run / "checkpoint-1"),
        ckpt("verify", run),
        ckpt("pin", run, 3, status=1),
    ):
        assert_harmless(result)
        assert r"\u009b" in result.stdout + result.stderr


def test_path_that_is_not_utf8_breaks_neither_form(tmp_path):
    run = make_run(tmp_path / os.fsdecode(b"r\xff\xed\xa0\x80\xe2"), {1: 0.5})
    assert listing(run)[1]["path"].endswith("r" + "\ufffd" * 5 + "/checkpoint-1")
    assert r"r\xff\xed\xa0\x80\xe2/checkpoint-1" in ckpt("verify", run).stdout
    assert "\ufffd" in report("ls", run / "absent", status=1)["error"]["message"]


def test_wide_characters_keep_columns_aligned_or_are_escaped(file):
    save_file({"模型": floats(1, 2), "abcd": floats(1, 2)}, file)
    narrow, wide = ckpt("inspect", file).stdout.splitlines()[1:3]
    assert wide.replace("模型", "abcd") == narrow
    assert r"\u6a21\u578b" in ckpt("inspect", file, locale="C").stdout


def test_json_floats_are_short_and_exact(run):
    text = ckpt("score", run, 100, "a=0.1", "b=3", "c=-0", "d=5e-324", "e=1e22", "--json").stdout
    assert '{"a": 0.1, "b": 3.0, "c": -0.0, "d": 5e-324, "e": 1e+22}' in text

    numbers = np.frombuffer(np.random.default_rng(1).bytes(8 * 100), "<f8")
    metrics = {f"m{i}": float(number) for i, number in enumerate(numbers) if np.isfinite(number)}
    Run(run).save(600, {"model": {"w": floats(1, 2)}}, metrics=metrics)
    assert listing(run)[600]["metrics"] == metrics


@pytest.mark.parametrize("flags", [[], ["--json"], ["--help"]])
def test_failed_write_to_stdout_is_a_failure(flags, run):
    with open("/dev/full", "w") as full:
        assert "cannot write" in ckpt("ls", run, *flags, status=1, stdout=full).stderr


def test_closed_stdout_is_a_failure(run):
    assert "cannot write" in ckpt("ls", run, status=1, preexec_fn=lambda: os.close(1)).stderr


def test_bar_is_drawn_only_on_a_terminal_and_then_erased(run, terminal):
    assert ckpt("verify", run).stderr == ""
    result = ckpt("verify", run, "--json", stderr=terminal[1])
    assert parse(result.stdout)["result"] == "ok"
    text = shown(terminal)
    assert "verifying 100%" in text
    assert re.search(r"\r +\r$", text)


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_interrupted_export_leaves_nothing(number, run, terminal):
    before = snapshot(run.parent)
    interrupt(number, terminal, "export", run, run.parent / "release")
    assert snapshot(run.parent) == before
