"""ckpt prune."""

import json

import pytest
from support import BY_LOSS, LOSSES, ckpt, flip_last_bit, listing, make_run, report, snapshot, steps


@pytest.fixture
def ruled_run(tmp_path):
    """All five checkpoints are within its stored rules."""
    return make_run(tmp_path / "ruled", keep_last=5, keep_best=1, **BY_LOSS)


@pytest.mark.parametrize(
    ("flags", "kept"),
    [
        ("--keep-last 2", [400, 500]),
        ("--keep-best 2", [200, 400, 500]),
        ("--keep-best 1 --metric loss --mode max", [100, 500]),
        ("--keep-every 300 --keep-last 2", [300, 400, 500]),
    ],
)
def test_flags_choose_what_stays(flags, kept, run):
    ckpt("prune", run, *flags.split())
    assert steps(run) == kept


def test_keep_hours_thins_checkpoints_saved_close_together(run):
    assert report("prune", run, "--keep-hours", "1000000.5")["policy"]["keep_hours"] == 1000000.5
    assert len(steps(run)) <= 2


def test_dry_run_makes_the_same_plan_and_writes_nothing(run):
    before, sizes = snapshot(run), listing(run)
    planned = report("prune", run, "--keep-last", 3, "--dry-run")
    assert "would delete 2 checkpoints" in ckpt("prune", run, "--keep-last=3", "--dry-run").stdout
    assert snapshot(run) == before
    assert planned["bytes_freed"] == sizes[100]["bytes"] + sizes[200]["bytes"]
    assert report("prune", run, "--keep-last", 3) == planned | {"dry_run": False}
    assert steps(run) == [300, 400, 500]


def test_output_says_what_went_and_what_it_freed(run):
    size = listing(run)[100]["bytes"]
    lines = ckpt("prune", run, "--keep-last", 4).stdout.splitlines()
    assert lines[1].split()[:2] == ["100", "drop"]
    assert lines[-1] == f"Deleted 1 checkpoint, freeing {size / 1000:.1f} kB."


def test_keep_training_strips_and_keeps_the_weights(run):
    assert "training state of 4 checkpoints" in ckpt("prune", run, "--keep-training", 1).stdout
    assert [path.parent.name for path in run.glob("*/optimizer.*")] == ["checkpoint-500"]
    assert len(report("verify", run)["findings"]) == 5


def test_flag_overrides_only_its_own_rule_and_only_once(ruled_run):
    ckpt("prune", ruled_run, "--keep-last", 1)
    assert steps(ruled_run) == [200, 500]
    assert report("ls", ruled_run)["policy"]["keep_last"] == 5


def test_zero_turns_a_rule_off(ruled_run):
    ckpt("prune", ruled_run, "--keep-last", 0)
    assert steps(ruled_run) == [200, 500]


def test_turning_off_every_rule_keeps_all_and_says_so(ruled_run):
    result = ckpt("prune", ruled_run, "--keep-last", 0, "--keep-best", 0)
    assert "every checkpoint is kept" in result.stderr
    assert steps(ruled_run) == list(LOSSES)


def test_no_rules_deletes_nothing_and_says_how_to_give_some(bare_run):
    result = ckpt("prune", bare_run)
    assert "nothing is deleted" in result.stderr and "--keep-last" in result.stderr
    assert steps(bare_run) == list(LOSSES)


@pytest.mark.parametrize(("choice", "kept"), [("wait", [2, 3, 4]), ("keep", [1, 2, 3, 4])])
def test_unscored_checkpoints_are_held_as_asked(choice, kept, tmp_path):
    run = make_run(tmp_path / "run", {1: None, 2: 0.5, 3: None, 4: None}, **BY_LOSS)
    ckpt("prune", run, "--keep-best", 1, "--unscored", choice)
    assert steps(run) == kept
    ckpt("prune", run, "--keep-best", 1, "--unscored", "drop")
    assert steps(run) == [2, 4]


def test_misspelt_metric_deletes_nothing_and_lists_the_real_ones(run):
    result = ckpt("prune", run, "--keep-best", 1, "--metric", "lsos", "--mode", "min")
    assert "warning" in result.stderr and "loss" in result.stderr
    assert steps(run) == list(LOSSES)


@pytest.mark.parametrize("flags", [[], ["--metric", "loss"]])
def test_best_without_a_metric_and_a_direction_is_refused(flags, bare_run):
    ckpt("prune", bare_run, "--keep-best", 1, *flags, status=2)
    assert steps(bare_run) == list(LOSSES)


def test_policy_file_replaces_the_stored_policy_and_flags_amend_it(ruled_run, tmp_path):
    policy = tmp_path / "policy.json"
    also = [{"metric": "loss", "mode": "max", "keep_best": 1}]
    policy.write_text(json.dumps({"keep_last": 4, "also": also}))
    followed = report("prune", ruled_run, "--policy", policy, "--keep-last", 2)["policy"]
    assert steps(ruled_run) == [100, 400, 500]
    assert (followed["keep_last"], followed["also"]) == (2, also)


@pytest.mark.parametrize("text", ["{}", '{"keep_lats": 1}', "{"])
def test_unusable_policy_file_deletes_nothing(text, ruled_run, tmp_path):
    policy = tmp_path / "mine.json"
    policy.write_text(text)
    result = ckpt("prune", ruled_run, "--policy", policy, "--keep-last", 1, status=2)
    assert "mine.json" in result.stderr
    assert steps(ruled_run) == list(LOSSES)


def test_unreadable_stored_policy_forbids_deletion(ruled_run):
    (ruled_run / ".ckpt/policy.json").write_text("{")
    assert "policy.json" in ckpt("prune", ruled_run, "--keep-last", 1, status=1).stderr
    assert steps(ruled_run) == list(LOSSES)


def test_damaged_newest_does_not_cost_the_last_good_one(run):
    flip_last_bit(run / "checkpoint-500/model.safetensors")
    assert "checkpoint-500" in ckpt("prune", run, "--keep-last", 1).stderr
    assert steps(run) == [400, 500]


def test_off_turns_a_rule_off_as_in_the_bindings(tmp_path):
    make_run(tmp_path, {1: 0.1, 2: 0.2}, keep_last=5, keep_hours=1)
    policy = report("prune", tmp_path, "--keep-last", "off", "--keep-hours", "off")["policy"]
    assert (policy["keep_last"], policy["keep_hours"]) == (None, None)
