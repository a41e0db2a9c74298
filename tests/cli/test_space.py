"""Budgets, former rules and rewound checkpoints, as ckpt ls and ckpt prune show them."""

import json

import libckpt
import pytest
from support import BY_LOSS, ckpt, flip_last_bit, listing, make_run, report, steps, weights


def bytes_in(folder):
    return sum(path.stat().st_size for path in folder.rglob("*") if path.is_file())


def test_a_budget_takes_the_oldest_and_then_the_lower_ranks(tmp_path):
    run = make_run(tmp_path / "out", keep_last=5, keep_best=2, **BY_LOSS)
    one = bytes_in(run / "checkpoint-100")
    result = ckpt("prune", run, "--max-bytes", int(3.5 * one))
    assert result.stdout.count("over max_bytes") == 2 and not result.stderr
    assert steps(run) == [200, 400, 500] and bytes_in(run) <= 3.5 * one

    result = ckpt("prune", run, "--max-bytes", "1kB")
    assert steps(run) == [200, 500] and "stays over max_bytes" in result.stderr


def test_ls_shows_a_stored_budget_and_what_it_would_take(tmp_path):
    run = make_run(tmp_path / "out", max_bytes="1MB")
    assert report("ls", run)["policy"]["max_bytes"] == 10**6
    assert report("ls", run)["usage"]["bytes"] == bytes_in(run)
    (run / "train.log").write_bytes(bytes(10**6 - bytes_in(run) + 1))
    text = ckpt("ls", run).stdout
    assert text.count("would go: over max_bytes") == 1
    assert "; at most 1.0 MB\n" in text and "The whole folder holds 1.0 MB" in text
    ckpt("prune", run, "--max-bytes", "off")
    assert len(steps(run)) == 5


def test_a_policy_file_may_hold_a_budget_alone(run, tmp_path):
    (tmp_path / "policy.json").write_text(json.dumps({"max_bytes": "1 kB"}))
    ckpt("prune", run, "--policy", tmp_path / "policy.json")
    assert steps(run) == [500]


@pytest.mark.parametrize("size", ["200G", "-1", "1e9", "9300000TB"])
def test_a_bad_budget_is_a_usage_error(size, run):
    assert "--max-bytes" in ckpt("prune", run, f"--max-bytes={size}", status=2).stderr
    assert len(steps(run)) == 5


def test_ls_gives_the_reason_of_a_former_rule_and_prune_ends_it(tmp_path):
    run = make_run(tmp_path / "out", keep_best=2, **BY_LOSS)
    make_run(run, {600: 0.1}, keep_last=1)
    assert listing(run)[200]["reason"] == "until a prune, by a former rule: best 1 of 2 by loss"
    ckpt("prune", run)
    assert steps(run) == [600]


def test_the_runner_up_outlives_a_best_with_one_changed_bit(run):
    flip_last_bit(run / "checkpoint-200" / "model.safetensors")
    result = ckpt("prune", run, "--keep-best", 1, "--metric", "loss", "--mode", "min")
    assert steps(run) == [200, 400, 500] and "fills no slot" in result.stderr


def test_ls_counts_rewound_checkpoints_and_prune_clears_them_when_asked(run):
    with libckpt.Run(run) as handle:
        handle.pin(500)
        handle.save(250, {"model": weights(250)}, rewind=True)
    assert "In .ckpt/rewound-*: 3 checkpoints" in ckpt("ls", run).stdout
    ckpt("prune", run, "--keep-last", 9)
    assert report("ls", run)["usage"]["rewound_count"] == 3

    result = ckpt("prune", run, "--rewound")
    assert "rewound, pinned" in result.stdout and "Deleted 2 checkpoints" in result.stdout
    assert report("ls", run)["usage"]["rewound_count"] == 1 and steps(run) == [100, 200, 250]
