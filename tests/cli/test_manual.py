"""The manual's command lines, transcripts and JSON are true, and the man page is up to date."""

import json
import os
import re
import struct
import subprocess
import zlib
from pathlib import Path

import libckpt
import man_page
import numpy as np
import pytest
import safetensors.numpy
from libckpt.numpy import load_file, save_file
from manual import PAGES, README, ROOT, blocks, name_of
from support import PROGRAM, ckpt, floats, listing, make_run, make_trainer_run, report, weights

MAN_PAGE = ROOT / "bindings/cli/ckpt.1"


def code(page, language):
    return [text for _, text in blocks(ROOT / page, language)]


def shell(script, folder):
    path = os.path.dirname(PROGRAM) + os.pathsep + os.environ["PATH"]
    options = {"cwd": folder, "env": os.environ | {"PATH": path, "LC_ALL": "C.UTF-8"}}
    command = ["bash", "-eo", "pipefail", "-c", script]
    return subprocess.run(command, capture_output=True, encoding="utf-8", **options)


def stable(output):
    """Leaves out ages, sizes and folders, and the widths that they give to columns."""
    output = re.sub(r"\b\d+[smhd]\b|[\d.]+ [kM]?B\b|/\S+(?=/search/)", "_", output)
    return [line if re.search("[│┤]", line) else line.split() for line in output.splitlines()]


def make_models_and_a_run(folder):
    same = {"h.1.weight": floats(1, 2)}
    tuned = {"h.0.weight": floats(1.5, 16, 16), "wte.weight": floats(0, 12, 4)}
    tuned["h.0.weight"][0, 0] = np.nan
    models = {
        "base": same | {"h.0.weight": floats(1, 16, 16), "wte.weight": floats(0, 10, 4)},
        "tuned": same | tuned | {"head.bias": floats(0, 2)},
    }
    for name, tensors in models.items():
        (folder / name).mkdir()
        save_file(tensors, folder / name / "model.safetensors")
    run = libckpt.Run(folder / "out", keep_last=2, keep_best=2, metric="val_loss", mode="min")
    for number, loss in enumerate([2.31, 1.52, 1.04, 0.78, 0.64, 0.58, 0.55, 0.57, 0.63, 0.72], 1):
        metrics = {"val_loss": loss, "accuracy": 1 - 0.4 * loss}
        run.save(100 * number, {"model": weights(number)}, metrics=metrics)


def make_other_tools_runs(folder):
    make_trainer_run(folder / "trainer-output")
    for step in range(400, 2001, 400):
        (folder / f"numbered/model_{step}").mkdir(parents=True)
        (folder / f"numbered/model_{step}/weights").write_text("1")


def make_a_search(folder):
    trials = [  # The learning rate, the best loss and its step.
        (0.003, 2.58228, 40),
        (0.05, 3.01192, 10),
        (1e30, float("nan"), 10),
        (0.0001, 3.02979, 40),
        (0.02, 2.56025, 10),
        (0.001, 2.85036, 40),
        (0.01, 2.49715, 30),
    ]
    for number, (rate, best, at) in enumerate(trials):
        losses = {step: best + abs(step - at) for step in (10, 20, 30, 40)}
        make_trainer_run(folder / f"search/run-{number}", losses, {"learning_rate": rate})
    for path in folder.rglob("*"):
        os.utime(path, (1e9, 1e9))


def run_the_c_loop(folder):
    subprocess.run(Path(PROGRAM).parents[2] / "doc/examples/loop", cwd=folder, check=True)


SCENES = {
    "README.md": run_the_c_loop,
    "doc/reference/cli.md": make_models_and_a_run,
    "doc/reference/export.md": make_models_and_a_run,
    "doc/guides/trainer.md": make_other_tools_runs,
    "doc/guides/sweeps.md": make_a_search,
}


def commands(page):
    """The page's blocks that use the ckpt command, in order. restoring.md has a test of its own."""
    found = [(*block, name) for name in ("sh", "console", "cron") for block in blocks(page, name)]
    uses = re.compile(r"^(\$ |[*/\d ]+)?ckpt ", re.M)
    wanted = [] if name_of(page) == "doc/guides/restoring.md" else sorted(found)
    return [(name, text) for _, text, name in wanted if uses.search(text)]


@pytest.mark.parametrize("page", list(filter(commands, [README, *PAGES])), ids=name_of)
def test_the_commands_of_a_page_work_and_print_what_it_shows(page, tmp_path):
    SCENES[name_of(page)](tmp_path)
    for language, text in commands(page):
        if language == "console":
            line, _, shown = text.removeprefix("$ ").partition("\n")
            result = shell(line, tmp_path)
            assert stable(result.stdout) == stable(shown), result.stdout + result.stderr
            continue
        script = text.split(None, 5)[5].replace("/data/", "") if language == "cron" else text
        result = shell(script, tmp_path)
        assert result.returncode == 0, script + result.stderr


def test_no_block_is_of_a_kind_that_no_test_runs():
    run = {"c", "cpp", "lua", "python", "sh", "console", "cron", "text", ""}
    singly = {
        "README.md": ["diff"],
        "doc/guides/cpp.md": ["cmake"],
        "doc/guides/vendoring.md": ["cmake", "cmake", "meson"],
        "doc/internals/format-files.md": ["json"] * 3,
        "doc/internals/format-runs.md": ["json"] * 4,
        "doc/reference/restoring.md": ["json"],
        "doc/reference/retention.md": ["json"],
    }
    for page in [README, *PAGES]:
        kinds = re.findall(r"^ *```(\S*)", page.read_text(), re.M)
        assert [kind for kind in kinds if kind not in run] == singly.get(name_of(page), []), page


def test_the_policy_file_is_followed(run, tmp_path):
    [text] = code("doc/reference/retention.md", "json")
    (tmp_path / "policy.json").write_text(text)
    followed = report("prune", run, "--policy", tmp_path / "policy.json")["policy"]
    assert followed == json.loads(text) | {"max_bytes": 200 * 10**9}


def test_the_checksum_of_a_stored_policy_is_as_described(tmp_path):
    [text] = code("doc/reference/retention.md", "json")
    make_run(tmp_path, {1: 0.5}, **json.loads(text))
    values = struct.pack("<qqdqq", 2, 10000, 24, 2, 1)
    values += b"val_loss\0" + struct.pack("<qq", 1, 3) + b"accuracy\0" + struct.pack("<qq", 2, 1)
    values += struct.pack("<q", 200 * 10**9)
    stored = json.loads((tmp_path / ".ckpt/policy.json").read_text())
    assert stored["checksum"] == f"{zlib.crc32(values):08x}"


def test_the_tree_is_that_of_its_state(file):
    tree, _, _ = code("doc/internals/format-files.md", "json")
    safetensors.numpy.save_file({"state.0.exp_avg": floats(1, 1)}, file, {"ckpt.tree": tree})
    assert load_file(file) == {"state": {0: {"exp_avg": floats(1, 1)}}, "betas": (0.5, None)}


def test_the_index_is_that_of_its_shards(file):
    _, index, _ = code("doc/internals/format-files.md", "json")
    save_file({"a": floats(0, 16), "b": floats(0, 16)}, file, max_shard_size=64)
    assert file.with_suffix(".safetensors.index.json").read_text() == index


def sealed(header, data):
    """A checksummed file of one tensor, made as doc/internals/format-files.md says."""
    record = f"1:00000ff8:00000000:{zlib.crc32(data):08x}"
    header["__metadata__"] = {"ckpt.checksums": record} | header["__metadata__"]
    front = struct.pack("<Q", 4088) + json.dumps(header, separators=",:").encode().ljust(4088)
    return front[:54] + b"%08x" % zlib.crc32(front) + front[62:] + data


def test_the_block_fits_its_tensor_and_no_other(file):
    _, _, blocks = code("doc/internals/format-files.md", "json")
    for shape, status in [([4, 6], 0), ([6, 4], 1)]:
        tensor = {"dtype": "U8", "shape": shape, "data_offsets": [0, 24]}
        header = {"__metadata__": {"ckpt.blocks": blocks.strip()}, "wte.weight": tensor}
        file.write_bytes(sealed(header, bytes(24)))
        assert ckpt("verify", file, status=status).stdout.startswith("damaged" if status else "ok")


def test_the_manifest_is_read(tmp_path):
    manifest, *_ = code("doc/internals/format-runs.md", "json")
    (tmp_path / "checkpoint-1200").mkdir()
    contents = {"ckpt.json": manifest, "model.safetensors": "0" * 4160, "config.json": "0" * 312}
    for name, text in contents.items():
        (tmp_path / "checkpoint-1200" / name).write_text(text)
    found = listing(tmp_path)[1200]
    assert (found["problem"], found["metrics"]) == (None, json.loads(manifest)["metrics"])


def test_the_line_of_history_is_read(tmp_path):
    _, line, _, _ = code("doc/internals/format-runs.md", "json")
    (tmp_path / ".ckpt").mkdir()
    (tmp_path / ".ckpt/history.jsonl").write_text(line)
    [score] = libckpt.Run(tmp_path).history()
    assert (score.step, score.value) == (1200, 0.3125)


def test_the_ledger_is_read(tmp_path):
    _, _, ledger, _ = code("doc/internals/format-runs.md", "json")
    make_trainer_run(tmp_path / "run-4")
    (tmp_path / ".ckpt").mkdir()
    (tmp_path / ".ckpt/ledger.json").write_text(ledger)
    first = report("sweep", tmp_path, "--metric=eval_loss", "--mode=min", "--final")["trials"][0]
    assert (first["name"], first["score"], first["step"]) == ("run-3", 0.25, 1200)


def test_the_marker_is_read_and_has_the_keys_of_a_real_one(run, tmp_path):
    *_, text = code("doc/internals/format-runs.md", "json")
    marker = tmp_path / "release/.ckpt-export.json"
    marker.parent.mkdir()
    marker.write_text(text)
    ckpt("export", run, marker.parent, "--dtype=bf16")
    assert json.loads(marker.read_text()).keys() == json.loads(text).keys()


def test_the_man_page_is_that_of_the_help():
    remedy = "run: python tests/cli/man_page.py > bindings/cli/ckpt.1"
    assert MAN_PAGE.read_text() == man_page.page(), remedy


def test_the_man_page_is_well_formed():
    result = subprocess.run(["mandoc", "-Tlint", MAN_PAGE], capture_output=True)
    assert (result.returncode, result.stdout) == (0, b"")
