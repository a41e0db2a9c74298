"""ckpt diff."""

import libckpt
import ml_dtypes
import numpy as np
import pytest
from libckpt.numpy import save_file
from support import ckpt, flip_last_bit, floats, parse, report, row


@pytest.fixture
def files(tmp_path):
    return tmp_path / "a.safetensors", tmp_path / "b.safetensors"


def differences(*arguments):
    parsed = parse(ckpt("diff", "--json", *arguments, status=1).stdout)
    assert "error" not in parsed
    assert not parsed["identical"]
    return parsed


def test_each_kind_of_change_is_listed(files):
    same = {"same": floats(1, 2), "sick": floats(np.nan, 3)}
    save_file(same | {"w": floats(1, 4), "grown": floats(1, 2), "old": floats(1, 1)}, files[0])
    save_file(same | {"w": floats(1.5, 4), "grown": floats(1, 3), "new": floats(np.nan)}, files[1])
    result = ckpt("diff", *files, status=1)
    assert result.stderr == ""
    assert row(result.stdout, "w") == ["w", "changed", "F32", "[4]", "4", "0.5", "0"]
    assert " ".join(row(result.stdout, "grown")) == "grown changed F32 [2] -> [3] - - 0"
    assert row(result.stdout, "new") == ["new", "added", "F32", "[]", "-", "-", "1"]
    assert row(result.stdout, "sick") == ["sick", "same", "F32", "[3]", "-", "-", "3"]
    assert result.stdout.endswith("2 changed, 1 added, 1 removed, 2 the same\n")

    tensors = {tensor["name"]: tensor for tensor in differences(*files)["tensors"]}
    assert tensors.keys() == {"w", "grown", "old", "new", "sick"}
    assert (tensors["w"]["largest"], tensors["w"]["differing"]) == (0.5, 4)
    assert tensors["old"] == {
        "name": "old",
        "change": "removed",
        "dtype_before": "F32",
        "shape_before": [1],
        "dtype_after": None,
        "shape_after": None,
        "nans_before": 0,
        "nans_after": 0,
        "largest": None,
        "differing": None,
    }


def test_equal_models_exit_with_0_and_still_show_nans(file):
    save_file({"w": floats(np.nan, 2)}, file)
    assert ckpt("diff", file, file).stdout.endswith("Identical: 1 tensor\n")
    result = report("diff", file, file)
    assert result["identical"]
    assert result["tensors"][0]["nans_after"] == 2


def test_metadata_alone_is_a_difference(files):
    save_file({}, files[0], {"kept": "1", "edited": "x", "old": "y"})
    save_file({}, files[1], {"kept": "1", "edited": "z", "new": ""})
    assert row(ckpt("diff", *files, status=1).stdout, "edited") == ["edited", "x", "z"]
    assert differences(*files)["metadata"] == {
        "edited": {"before": "x", "after": "z"},
        "old": {"before": "y", "after": None},
        "new": {"before": None, "after": ""},
    }


def test_format_that_the_library_implies_is_no_difference(files):
    save_file({}, files[0])
    save_file({}, files[1], {"format": "pt"})
    assert report("diff", *files)["identical"] and report("diff", *reversed(files))["identical"]
    save_file({}, files[1], {"format": "flax"})
    assert "format" in differences(*files)["metadata"]


def test_value_of_a_nested_state_is_a_difference(tmp_path):
    with libckpt.Run(tmp_path) as run:
        for step, rate in enumerate([0.1, 0.1, 0.2]):
            run.save(step, {"optimizer": {"moment": floats(1, 2), "groups": [{"lr": rate}]}})
    first, second, third = sorted(tmp_path.glob("checkpoint-*"))
    ckpt("diff", first, second, "--item", "optimizer")
    assert differences(first, third, "--item", "optimizer")["nested_differs"]


@pytest.mark.parametrize("name", ["e5m2", "e4m3fn", "e8m0fnu", "e4m3fnuz", "e5m2fnuz"])
def test_every_fp8_code_has_the_value_that_ml_dtypes_gives_it(name, files):
    codes = np.arange(256, dtype=np.uint8).view(getattr(ml_dtypes, f"float8_{name}"))
    values = codes.astype(np.float32)
    save_file({"w": codes}, files[0])
    save_file({"w": values}, files[1])
    (tensor,) = differences(*files)["tensors"]
    assert tensor["differing"] == 0
    assert tensor["nans_before"] == np.isnan(values).sum() > 0


def test_damage_is_an_error_and_not_a_difference(run):
    flip_last_bit(run / "checkpoint-200" / "model.safetensors")
    result = report("diff", run / "checkpoint-100", run / "checkpoint-200", status=1)
    assert result["error"]["status"] == "damaged"
