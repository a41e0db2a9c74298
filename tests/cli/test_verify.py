"""ckpt verify."""

import pytest
import safetensors.numpy
from libckpt.numpy import save_file
from support import ckpt, flip_last_bit, floats, report, snapshot


@pytest.mark.parametrize("io", ["auto", "direct", "buffered"])
def test_one_flipped_bit_turns_ok_into_damaged(io, file):
    save_file({"first": floats(1, 9), "second": floats(2, 9)}, file)
    assert ckpt("verify", file, "--io", io, "--threads", 2).stdout.split()[0] == "ok"
    flip_last_bit(file)
    result = ckpt("verify", file, "--io", io, "--threads", 2, status=1)
    assert result.stdout.split() == ["damaged", str(file)]
    assert result.stderr.count('"second"') == 1


@pytest.mark.parametrize("flags", [[], ["--json"]])
def test_file_without_checksums_is_never_called_ok(flags, file):
    safetensors.numpy.save_file({"w": floats(1, 9)}, file)
    text = ckpt("verify", file.name, *flags, cwd=file.parent).stdout
    assert "unverified" in text
    assert "ok" not in text.lower()


def test_run_is_checked_past_a_damaged_checkpoint_and_left_alone(run):
    flip_last_bit(run / "checkpoint-200/optimizer.safetensors")
    flip_last_bit(run / "checkpoint-400/config.json")
    before = snapshot(run)
    found = report("verify", run, status=1)
    assert [f["result"] for f in found["findings"]] == ["ok", "damaged", "ok", "damaged", "ok"]
    assert "config.json" in found["findings"][3]["problem"]["message"]
    assert found["result"] == found["error"]["status"] == "damaged"
    assert ckpt("verify", run, status=1).stdout.endswith("\n3 ok, 2 damaged\n")
    assert report("verify", run / "checkpoint-300")["result"] == "ok"
    assert snapshot(run) == before


def test_empty_folder_does_not_pass(tmp_path):
    assert report("verify", tmp_path, status=1)["result"] is None
