"""ckpt average."""

import numpy as np
import pytest
from libckpt.numpy import load_file, save_file
from support import ckpt, flip_last_bit, floats, report


def mean_in(path, name="h.0.weight"):
    (value,) = np.unique(load_file(path)[name])
    return value


def test_files_are_weighted_and_the_counter_is_the_last_ones(tmp_path, file):
    for name, value in [("a", 1), ("b", 5)]:
        tensors = {"w": floats(value, 3), "count": np.array(value)}
        save_file(tensors, tmp_path / f"{name}.safetensors")
    sources = sorted(tmp_path.iterdir())
    result = report("average", *sources, "--weights", "3,1", "-o", file)
    assert [source["weight"] for source in result["sources"]] == [3, 1]
    assert result["destination"] == str(file)
    assert (mean_in(file, "w"), mean_in(file, "count")) == (2, 5)


def test_last_checkpoints_become_a_model_folder(run, tmp_path):
    folder = tmp_path / "release"
    result = ckpt("average", run, "--last", 2, "-o", folder)
    assert result.stdout == f"Averaged 2 checkpoints into {folder}\nSteps: 500, 400\n"
    assert result.stderr == ""
    assert mean_in(folder) == 450
    assert (folder / "config.json").exists()


def test_best_follow_the_stored_policy_or_the_flags(run, file):
    sources = report("average", run, "--best", 2, "-o", file)["sources"]
    assert [source["step"] for source in sources] == [200, 400]
    assert mean_in(file) == 300
    ckpt("average", run, "--best", 1, "--mode", "max", "-o", file)
    assert mean_in(file) == 100


def test_best_without_a_metric_names_the_flags(bare_run, file):
    assert "--metric" in ckpt("average", bare_run, "--best", 2, "-o", file, status=2).stderr


def test_fewer_checkpoints_than_asked_for_is_said(run, file, tmp_path):
    result = ckpt("average", run, "--last", 8, "-o", file)
    assert "only 5 usable checkpoints, not the 8 asked for" in result.stderr
    assert mean_in(file) == 300
    (tmp_path / "empty").mkdir()
    error = report("average", tmp_path / "empty", "--last", 8, "-o", file, status=1)["error"]
    assert error["status"] == "not_found"


def test_item_dtype_and_shards(run, file, tmp_path):
    ckpt("average", run, "--last", 2, "--item", "optimizer", "--dtype", "f16", "-o", file)
    assert load_file(file)["moment"].dtype == np.float16
    ckpt("average", *run.glob("checkpoint-*"), "--max-shard-size", 1024, "-o", tmp_path / "out")
    assert len(list((tmp_path / "out").glob("model-*.safetensors"))) == 2
    assert mean_in(tmp_path / "out") == 300


def test_damaged_source_writes_nothing(run, file):
    flip_last_bit(run / "checkpoint-400" / "model.safetensors")
    assert report("average", run, "--last", 3, "-o", file, status=1)["error"]["status"] == "damaged"
    assert not file.exists()


@pytest.mark.parametrize(
    ("line", "message"),
    [
        (". --last 2", "needs -o DEST"),
        (". -o x", "choose from it with --last N or --best K"),
        (". -o x --last 0", "1 or more"),
        (". -o x --last 1 --best 1", "not both"),
        (". . -o x --last 1", "one RUN"),
        (". -o x --last 1 --weights 1", "name each checkpoint"),
        (". -o x --last 1 --mode min", "are for --best"),
        ("checkpoint-100 -o x --weights 1,2", "2 weights for 1 source"),
        ("checkpoint-100 -o x --weights 1,", "numbers with commas"),
        ("checkpoint-100 -o x --weights -1", "not negative"),
    ],
)
def test_usage_mistake_is_named(line, message, run):
    assert message in ckpt("average", *line.split(), status=2, cwd=run).stderr
    assert not (run / "x").exists()
