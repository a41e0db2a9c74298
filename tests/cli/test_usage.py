"""The command line: help, flags, mistakes and exit statuses."""

import re
import shlex

import pytest
from libckpt.numpy import save_file
from support import (
    BY_LOSS,
    COMMANDS,
    ckpt,
    floats,
    make_run,
    make_trainer_run,
    parse,
    report,
    snapshot,
    steps,
)


def test_version_names_the_checksum_provider():
    version = report("--version")
    assert re.fullmatch(r"\d+\.\d+\.\d+", version["version"])
    assert version["crc32"] in ("vpclmul", "pclmul", "pmull", "zlib")
    assert ckpt("--version").stdout == "ckpt {version} (CRC-32: {crc32})\n".format(**version)


def test_overview_lists_every_command():
    overview = ckpt("--help").stdout
    assert re.findall(r"^  (\w+)  ", overview, re.M) == COMMANDS
    assert ckpt("help").stdout == overview


@pytest.mark.parametrize("command", COMMANDS)
def test_help_fits_a_terminal_and_its_examples_work(command, tmp_path):
    text = ckpt(command, "--help").stdout
    assert text == ckpt("help", command).stdout == report(command, "-h")["help"]
    assert max(map(len, text.splitlines())) <= 80

    make_run(tmp_path / "out", {1200: 0.5}, **BY_LOSS)
    make_trainer_run(tmp_path / "search/run-0")
    save_file({"w": floats(1, 2)}, tmp_path / "model.safetensors")
    bucket = f"file://{tmp_path}"
    if command == "pull":
        ckpt("push", tmp_path / "out", f"{bucket}/exp1")
    examples = text.split("Examples:\n")[1].replace("s3://bucket", bucket).splitlines()
    assert examples
    for example in examples:
        ckpt(*shlex.split(example)[1:], cwd=tmp_path)


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("", "no command"),
        ("inpsect RUN", "did you mean inspect?"),
        ("list RUN", "did you mean ls?"),
        ("--verison", "did you mean --version?"),
        ("prune RUN --keep-lats 1", "did you mean --keep-last?"),
        ("prune RUN --keep-last 1 --dry", "did you mean --dry-run?"),
        ("prune RUN --keep 1", "did you mean --keep-"),
        ("prune RUN --keep-last 1 -n", "unknown flag -n"),
        ("ls RUN --keep-last 1", "ls does not take --keep-last"),
        ("prune", "prune needs RUN"),
        ("export RUN", "export needs DEST"),
        ("export RUN ''", "export needs DEST"),
        ("score RUN 100", "score needs NAME=VALUE"),
        ("prune RUN 3", 'unexpected argument "3"'),
        ("prune RUN --keep-last", "--keep-last needs a value"),
        ("prune RUN --keep-last 1 --metric --dry-run", "--metric needs a value"),
        ("prune RUN --keep-last 1 --dry-run=no", "--dry-run takes no value"),
        ("prune RUN --keep-last 9 --keep-last 1", "--keep-last is given twice"),
        ("prune RUN --keep-hours nan", "a number of hours"),
        ("prune RUN --mode lowest", "min or max"),
        ("prune RUN --unscored maybe", "wait, keep or drop"),
        ("verify RUN --io fast", "auto, direct or buffered"),
        ("verify RUN --threads 0", "1 or more"),
        ("export RUN out --dtype f17", "--dtype"),
        ("export RUN out --max-shard-size lots", "--max-shard-size"),
        ("sweep . --mode min --final --keep-best 0", "1 or more"),
        ("sweep . --mode min --final --per-run 0", "1 or more"),
        ("sweep . --mode min --final --dtype bf16", "are for --export"),
        ("sweep . --mode min --final --export --dry-run", "--export needs a value"),
        ("pin RUN -1", "a step number, best or latest"),
    ],
)
def test_usage_mistake_is_named_and_changes_nothing(line, message, run):
    before = snapshot(run.parent)
    result = ckpt("--json", *shlex.split(line.replace("RUN", "run")), status=2, cwd=run.parent)
    assert message in result.stderr
    assert parse(result.stdout)["error"]["status"] == "invalid"
    assert message in parse(result.stdout)["error"]["message"]
    assert snapshot(run.parent) == before


def test_distant_word_gets_no_suggestion():
    result = ckpt("frobnicate", status=2)
    assert "did you mean" not in result.stderr
    assert result.stdout == ""


@pytest.mark.parametrize("number", ["", "-1", "+1", " 1", "1 ", "1x", "1.5", "0x1", "9" * 20])
def test_counts_are_parsed_strictly(number, tmp_path):
    assert "a whole number" in ckpt("prune", tmp_path, f"--keep-last={number}", status=2).stderr


def test_flags_go_anywhere_in_either_form(run):
    ckpt("--keep-last", 4, "prune", run)
    assert steps(run) == [200, 300, 400, 500]
    ckpt("prune", "--keep-last=2", run)
    assert steps(run) == [400, 500]


def test_two_dashes_end_the_flags(tmp_path):
    make_run(tmp_path / "--json", {7: 0.1})
    assert ckpt("ls", "--", "--json", cwd=tmp_path).stdout.startswith("STEP")


@pytest.mark.parametrize(
    "line",
    [
        "inspect",
        "verify",
        "ls",
        "prune",
        "sweep --mode min",
        "export out",
        "pin 1",
        "unpin 1",
        "score 1 loss=1",
    ],
)
def test_missing_path_fails_and_is_not_created(line, tmp_path):
    command, *rest = line.split()
    error = report(command, tmp_path / "typo", *rest, status=1)["error"]
    assert error["status"] == "not_found"
    assert "typo" in error["message"]
    assert not any(tmp_path.iterdir())
