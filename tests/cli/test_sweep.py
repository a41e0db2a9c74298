"""ckpt sweep."""

import math
import os
import time

import pytest
from libckpt.numpy import load_file
from support import BY_LOSS, ckpt, make_run, make_trainer_run, parse, report, snapshot, steps

BEST = {0: 0.5, 1: 0.2, 2: math.nan, 3: 0.7, 4: 0.3, 9: 0.4, 10: 0.1}  # by run, at step 200
BY_EVAL_LOSS = ["--metric", "eval_loss", "--mode", "min"]
FINAL = [*BY_EVAL_LOSS, "--final"]


@pytest.fixture
def search(tmp_path):
    for number, loss in BEST.items():
        losses = {100: loss + 2, 200: loss, 300: loss + 1}
        make_trainer_run(tmp_path / f"search/run-{number}", losses, {"seed": number})
    return tmp_path / "search"


def left(search):
    return {run.name: steps(run) for run in search.glob("run-*") if steps(run)}


def standing(board, which):
    return [trial["name"] for trial in board["trials"] if trial["standing"] == which]


def lines(text):
    return [" ".join(line.split()) for line in text.splitlines()]


@pytest.mark.parametrize("ranking", [BY_EVAL_LOSS, ["--mode", "min"]])
def test_the_four_best_survive(ranking, search):
    board = report("sweep", search, *ranking, "--final")
    assert left(search) == {f"run-{number}": [200] for number in (10, 1, 4, 9)}
    assert standing(board, "ranked") == [f"run-{number}" for number in (10, 1, 4, 9, 0, 3)]
    assert standing(board, "diverged") == ["run-2"]
    assert board["winner"]["path"] == str(search / "run-10/checkpoint-200")
    best = board["trials"][0]
    assert (best["score"], best["step"], best["parameters"]) == (0.1, 200, {"seed": 10})
    assert [each["action"] for each in best["checkpoints"]] == ["drop", "keep", "drop"]


def test_per_run_and_keep_best_and_pins_set_what_stays(search):
    ckpt("pin", search / "run-3", 100)
    ckpt("sweep", search, *FINAL, "--per-run", 2, "--keep-best", 7)
    bests = {f"run-{number}": [200] for number in (0, 1, 4, 9)}
    assert left(search) == bests | {"run-10": [200, 300], "run-3": [100, 200]}


def test_dry_run_writes_nothing_and_shows_the_same_plan(search):
    arguments = ["sweep", search, *FINAL, "--export", search.parent / "release"]
    before = snapshot(search.parent)
    planned = report(*arguments, "--dry-run")
    text = ckpt(*arguments, "--dry-run").stdout
    assert "would export" in text
    assert "would delete 17 checkpoints" in text
    assert snapshot(search.parent) == before

    assert report(*arguments) == planned | {"dry_run": False}
    gone = [content for path, content in before.items() if content and not path.exists()]
    assert planned["bytes_freed"] == sum(map(len, gone))


@pytest.mark.parametrize(
    ("flags", "live"),
    [
        ("", list(BEST)),
        ("--min-age 0", [9, 10]),
        ("--min-age 0 --skip-last 1", [10]),
        ("--min-age 0 --skip-last 0", []),
    ],
)
def test_runs_that_may_be_live_are_left_alone(flags, live, search):
    board = report("sweep", search, *BY_EVAL_LOSS, *flags.split())
    assert standing(board, "live") == [f"run-{number}" for number in live]
    assert all(len(steps(search / f"run-{number}")) == 3 for number in live)


@pytest.mark.parametrize(
    ("shorter", "longer"),
    [("5000", "5800"), ("5000s", "5800s"), ("85m", "95m"), ("1.4h", "2h"), (".06d", "1d")],
)
def test_min_age_has_units(shorter, longer, search):
    then = time.time() - 5400
    for path in search.rglob("*"):
        os.utime(path, (then, then))
    arguments = ["sweep", search, *BY_EVAL_LOSS, "--skip-last", 0, "--dry-run", "--min-age"]
    assert standing(report(*arguments, shorter), "live") == []
    assert len(standing(report(*arguments, longer), "live")) == len(BEST)


@pytest.mark.parametrize(
    "age", ["", "m", "-1", "1x", "1 m", "1ms", "1.2.3", "inf", "1e3", "9" * 400]
)
def test_durations_are_parsed_strictly(age, tmp_path):
    assert "a duration" in ckpt("sweep", tmp_path, f"--min-age={age}", status=2).stderr


def test_mode_is_never_guessed(search):
    before = snapshot(search)
    for flags in ([], ["--metric", "eval_loss"]):
        assert "--mode" in ckpt("sweep", search, "--final", *flags, status=2).stderr
    assert snapshot(search) == before


def test_checkpoints_beside_the_runs_are_left_alone(search):
    make_trainer_run(search, {100: 0.01, 200: 9})
    result = ckpt("sweep", search, *FINAL, "--keep-best", 1)
    assert "checkpoints of its own" in result.stderr
    assert (steps(search), left(search)) == ([100, 200], {"run-10": [200]})
    assert "is itself a run" in ckpt("sweep", search / "run-10", *FINAL, status=2).stderr


def test_reason_counts_one_in_the_singular(search):
    assert "and 1 is kept" in ckpt("sweep", search, *FINAL, "--keep-best", 1).stdout


def test_libckpt_runs_rank_by_their_stored_policy(tmp_path):
    for number in range(3):
        make_run(tmp_path / f"run-{number}", {1: 3 - number, 2: 9}, **BY_LOSS)
    board = report("sweep", tmp_path, "--final", "--keep-best", 1)
    assert (board["metric"], board["mode"]) == ("loss", "min")
    assert left(tmp_path) == {"run-2": [1]}


def test_misspelt_metric_deletes_nothing(search):
    board = report("sweep", search, "--metric", "eval_los", "--mode", "min", "--final")
    assert len(standing(board, "unscored")) == len(BEST)
    assert (board["winner"], board["bytes_freed"]) == (None, 0)


def test_export_takes_its_flags_and_is_made_once(search):
    release = search.parent / "release"
    arguments = [
        "sweep",
        search,
        *FINAL,
        "--export",
        release,
        "--dtype",
        "f16",
        "--exclude",
        "tok*",
    ]
    assert report(*arguments)["exported"] == "written"
    assert {path.name for path in release.glob("[!.]*")} == {"config.json", "model.safetensors"}
    weight = load_file(release / "model.safetensors")["h.0.weight"]
    assert (weight.dtype, weight[0, 0]) == ("float16", 200)
    assert report(*arguments)["exported"] == "unchanged"
    assert ckpt(*arguments).stdout.endswith("holds the winner already.\nNothing to delete.\n")


def test_failed_export_deletes_nothing(search):
    (search.parent / "notes").mkdir()
    (search.parent / "notes/mine.txt").write_text("precious")
    before = left(search)
    failure = report("sweep", search, *FINAL, "--export", search.parent / "notes", status=1)
    assert failure["error"]["status"] == "exists"
    assert left(search) == before


def test_failed_run_is_named_on_stderr_and_the_rest_are_swept(search):
    ckpt("pin", make_trainer_run(search / "run-5"), 100)
    (notes,) = (search / "run-5/.ckpt").glob("*.json")
    notes.write_text("{")
    result = ckpt("sweep", search, *FINAL, "--json", status=1)
    assert standing(parse(result.stdout), "failed") == ["run-5"]
    assert "run-5" in result.stderr
    assert set(left(search)) == {"run-10", "run-1", "run-4", "run-9", "run-5"}


def test_text_tells_the_whole_story(search):
    make_trainer_run(search / "run-5", {100: None})
    shown = lines(ckpt("sweep", search, *FINAL).stdout)
    assert shown[:2] == ["RANK RUN eval_loss STEP PARAMETERS", "1 run-10 0.1 200 seed=10"]
    assert shown[shown.index("LEFT ALONE WHY") + 1].startswith("run-5 ")
    assert any(line.startswith("run-10 200 keep ") for line in shown)
    assert any(line.startswith("run-2 100-300 drop ") for line in shown)
    assert shown[-4:-1] == [
        "8 runs: 7 ranked, 1 left alone",
        "Best: run-10, with eval_loss=0.1 at step 200",
        "Worst: run-2, which diverged",
    ]
    assert shown[-1].startswith("Deleted 17 checkpoints, freeing ")


def test_parameters_are_exact_in_json_and_short_and_harmless_in_text(tmp_path):
    parameters = {"a": 1 / 3, "b": [-123456789, None], "c": 'x": 1,\x9b'}
    make_trainer_run(tmp_path / "run", {1: 0.5}, parameters)
    text = ckpt("sweep", tmp_path, *FINAL, "--json").stdout
    assert parse(text)["trials"][0]["parameters"] == parameters
    assert "\x9b" not in text
    spelt = r"a=0.333333, b=[-123456789, null], c=x\": 1,\u009b"
    assert spelt in ckpt("sweep", tmp_path, *FINAL).stdout


def test_long_tables_show_both_ends(tmp_path):
    for number in range(200):
        make_trainer_run(tmp_path / f"run-{number}", {1: number})
    shown = lines(ckpt("sweep", tmp_path, *FINAL, "--dry-run").stdout)
    assert len(shown) < 70
    assert shown[20:23] == ["20 run-19 19 1", "... 175 more; see --json", "196 run-195 195 1"]
    assert len(report("sweep", tmp_path, *FINAL, "--dry-run")["trials"]) == 200


def test_diverged_run_stays_while_none_is_better(tmp_path):
    make_trainer_run(tmp_path / "run", {1: math.nan})
    assert "but none is better" in ckpt("sweep", tmp_path, *FINAL, "--keep-best", 1).stdout
