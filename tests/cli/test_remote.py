"""Runs, checkpoints and files at URLs; ckpt push and pull. The store is file://."""

import shutil
import signal

import libckpt
import pytest
from libckpt.numpy import load_file, save_file
from support import (
    BY_LOSS,
    LOSSES,
    ckpt,
    flip_last_bit,
    listing,
    make_run,
    make_trainer_run,
    report,
    row,
    snapshot,
    steps,
    weights,
)
from terminals import ODD, ODD_ESCAPED, assert_harmless, interrupt, shown

ON_A_RUN = [
    "ls {}",
    "prune {} --keep-last 1",
    "export {} copy --step latest",
    "average {} --last 2 -o copy",
    "pin {} 100",
    "unpin {} 100",
    "score {} 100 loss=1",
    "pull {} copy",
]


@pytest.fixture(autouse=True)
def in_the_tests_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def store(tmp_path):
    (tmp_path / "bucket").mkdir()
    return tmp_path / "bucket/lr=0.1 é+%20"


@pytest.fixture
def url(store):
    return f"file://{store}"


@pytest.fixture
def pushed(run, url):
    """The URL of a run whose folder is gone."""
    ckpt("push", run, url)
    shutil.rmtree(run)
    return url


def places(*arguments):
    found = report("ls", *arguments)["checkpoints"]
    return {entry["step"]: (entry["local"], entry["uploaded"]) for entry in found}


def test_push_and_pull_carry_the_bytes_the_scores_and_the_pins(run, url, tmp_path):
    ckpt("pin", run, 100)
    ckpt("score", run, 300, "bleu=31")
    assert report("push", run, url) == {"source": str(run), "destination": url, "copied": 5}
    assert ckpt("pull", url, "copy").stdout == "Downloaded 5 checkpoints to copy\n"
    before, after = listing(run), listing("copy")
    for step in LOSSES:
        for field in ("id", "time", "metrics", "pinned", "items", "files"):
            assert after[step][field] == before[step][field]
        name = f"checkpoint-{step}/model.safetensors"
        assert (tmp_path / "copy" / name).read_bytes() == (run / name).read_bytes()
    assert after[100]["pinned"] and after[300]["metrics"]["bleu"] == 31


def test_only_what_is_missing_is_copied(run, url, tmp_path):
    ckpt("push", run, url)
    ckpt("pull", url, "copy")
    assert ckpt("push", run, url + "/").stdout == f"Nothing to copy to {url}/\n"
    make_run(run, {600: 0.7})
    assert ckpt("push", run, url).stdout == f"Uploaded 1 checkpoint to {url}\n"
    assert report("pull", url + "/", "copy")["copied"] == 1
    assert steps(tmp_path / "copy") == [*LOSSES, 600]


def test_neither_deletes_what_the_policy_would_drop(url, tmp_path):
    run = make_run(tmp_path / "out", {1: 0.5}, keep_last=1)
    ckpt("push", run, url)
    make_run(run, {2: 0.5}, keep_last=1)
    ckpt("push", run, url)
    assert list(listing(url)) == [1, 2]
    ckpt("pull", url, "copy")
    assert steps(tmp_path / "copy") == [1, 2]


@pytest.mark.parametrize(
    ("line", "message"),
    [
        ("push URL run", "To download, use ckpt pull"),
        ("pull run URL", "To upload, use ckpt push"),
        ("push URL URL", "pull and then push"),
        ("push run copy", "copy is not a URL"),
        ("pull s3:/bucket/run copy", "is not a URL"),
        ("push run file://bucket", "a full path"),
        ("ls URL --remote URL", "--remote is for a RUN that is a folder"),
        ("ls run --remote copy", "URL"),
        ("prune run --keep-local 1", "--keep-local needs --remote"),
        ("prune run --remote URL --keep-local 0", "1 or more"),
        ("sweep URL --mode min", "ckpt prune URL"),
        ("sweep . --metric loss --mode min --final --export URL", "only on local folders"),
    ],
)
def test_a_mistake_is_named_and_changes_nothing(line, message, run, url):
    before = snapshot(run.parent)
    words = [url if word == "URL" else word for word in line.split()]
    assert message in report(*words, status=2)["error"]["message"]
    assert snapshot(run.parent) == before


@pytest.mark.parametrize("line", [*ON_A_RUN, "push run {}", "push {} run", "sweep {}", "verify {}"])
def test_a_password_is_never_shown(line, run):
    result = ckpt("--json", *line.format("file://me:hunter2@/run").split(), status=2)
    assert "hunter2" not in result.stdout + result.stderr


@pytest.mark.parametrize("line", [*ON_A_RUN, "verify {}", "inspect {}"])
@pytest.mark.parametrize("exists", [False, True], ids=["missing", "empty"])
def test_nothing_at_a_url_is_an_error(line, exists, store, url, tmp_path):
    if exists:
        store.mkdir()
    before = snapshot(tmp_path)
    error = report(*(word.format(url) for word in line.split()), status=1)["error"]
    assert error["status"] == "not_found" and url in error["message"]
    assert snapshot(tmp_path) == before


def test_a_push_of_nothing_is_an_error(run, url, store, tmp_path):
    assert report("push", "typo", url, status=1)["error"]["status"] == "not_found"
    assert "a folder of runs" in ckpt("push", tmp_path, url, status=1).stderr
    assert "another tool's" in ckpt("push", make_trainer_run(tmp_path / "hf"), url, status=1).stderr
    assert not store.exists()


def test_what_is_no_run_is_told_apart(pushed, store):
    save_file(weights(1), store.parent / "a.safetensors")
    bucket = f"file://{store.parent}"
    assert "is a file, not a run" in ckpt("ls", f"{bucket}/a.safetensors", status=1).stderr
    for url in (f"{pushed}/checkpoint-100", listing(pushed)[100]["path"]):
        assert "is one checkpoint" in ckpt("ls", url, status=1).stderr
    assert f"such as {pushed}\n" in ckpt("ls", bucket).stderr
    assert "has no checkpoints" in ckpt("pull", bucket, "copy", status=1).stderr
    assert "is a file" in ckpt("pull", pushed, store.parent / "a.safetensors", status=1).stderr
    assert "is a run of 5 checkpoints" in ckpt("inspect", pushed, status=1).stderr
    assert "--last N" in ckpt("average", pushed, "-o", "soup", status=2).stderr


def test_ls_says_where_each_is_only_if_there_is_a_store(run, url):
    assert "WHERE" not in ckpt("ls", run).stdout
    assert set(places(run).values()) == {(True, False)}
    assert row(ckpt("ls", run, "--remote", url).stdout, "300")[4] == "local"

    ckpt("push", run, url)
    ckpt("prune", run, "--remote", url, "--keep-local", 1)
    make_run(run, {600: 0.7})
    for flags in ([], ["--remote", url]):
        text = ckpt("ls", run, *flags).stdout
        text = text.split("\n\n")[0]
        assert row(text, "STEP")[3] == "WHERE"
        assert [row(text, step)[4] for step in ("400", "500", "600")] == ["store", "both", "local"]
        assert list(places(run, *flags).values())[3:] == [
            (False, True),
            (True, True),
            (True, False),
        ]


def test_keep_local_frees_the_folder_and_leaves_the_store(run, url):
    ckpt("push", run, url)
    flags = "--remote", url, "--keep-local", 2
    ckpt("prune", run, *flags, "--dry-run")
    assert steps(run) == list(LOSSES)
    result = ckpt("prune", run, *flags)
    assert "Removed the local copies of 3 checkpoints" in result.stdout and not result.stderr
    assert steps(run) == [400, 500] and list(listing(url)) == list(LOSSES)


def test_a_store_is_pruned_only_if_it_is_named(run, url, store):
    ckpt("push", run, url)
    assert "--remote" in ckpt("prune", run, "--keep-last", 4).stderr
    assert steps(store) == list(LOSSES)
    ckpt("prune", run, "--keep-last", 3, "--remote", url)
    assert steps(store) == steps(run) == [300, 400, 500]
    ckpt("prune", url, "--keep-last", 1, "--keep-best", 1)
    assert steps(store) == list(listing(url)) == [400, 500]


def test_pins_and_scores_at_a_url_guide_its_prune(pushed):
    ckpt("pin", pushed, 100)
    ckpt("pin", pushed, "best")
    ckpt("unpin", pushed, 200)
    ckpt("score", pushed, 300, "loss=0.01")
    ckpt("prune", pushed, "--keep-best", 1)
    assert list(listing(pushed)) == [100, 300, 500]


def test_pins_and_scores_say_when_they_stay_in_the_folder(run, url):
    assert not ckpt("pin", run, 100).stderr
    ckpt("push", run, url)
    for words in (("pin", run, 200), ("unpin", run, 100), ("score", run, 100, "bleu=3")):
        assert "add --remote URL" in ckpt(*words).stderr
        assert not ckpt(*words, "--remote", url).stderr


def test_pins_and_scores_reach_the_store_with_remote(run, url):
    ckpt("push", run, url)
    ckpt("pin", run, 100, "--remote", url)
    ckpt("score", run, 100, "bleu=3", "--remote", url)
    for found in (listing(run)[100], listing(url)[100]):
        assert found["pinned"] and found["metrics"]["bleu"] == 3
    ckpt("unpin", run, 100, "--remote", url)
    assert not listing(url)[100]["pinned"]


def test_inspect_and_diff_read_a_store(run, url):
    ckpt("push", run, url)
    found = report("inspect", f"{url}/checkpoint-200")
    assert (found["step"], found["local"], found["uploaded"]) == (200, False, True)
    assert found["items"] == report("inspect", run / "checkpoint-200")["items"]
    assert report("inspect", f"{url}/checkpoint-200/model.safetensors")["tensor_count"] == 2
    ckpt("diff", f"{url}/checkpoint-200", run / "checkpoint-200")
    assert (
        "2 changed" in ckpt("diff", *(f"{url}/checkpoint-{n}" for n in (100, 200)), status=1).stdout
    )


def test_inspect_gives_the_size_of_a_compressed_object(url, store, tmp_path):
    run = make_run(tmp_path / "out", {1: 0.5}, compress=True)
    ckpt("push", run, url)
    ckpt("convert", run / "checkpoint-1", f"{url}/alone.ckptz")
    for name, folder in (("checkpoint-1/model.ckptz", run), ("alone.ckptz", store)):
        found = report("inspect", f"{url}/{name}")
        assert found["compressed_bytes"] == (folder / name).stat().st_size


def test_damage_in_a_store_is_found_and_never_pulled(pushed, store, tmp_path):
    assert report("verify", pushed)["result"] == "ok"
    flip_last_bit(next(store.glob("checkpoint-300/*/model.safetensors")))
    findings = report("verify", pushed, status=1)["findings"]
    assert [finding["result"] for finding in findings] == ["ok", "ok", "damaged", "ok", "ok"]
    assert report("pull", pushed, "copy", status=1)["error"]["status"] == "damaged"
    assert 300 not in steps(tmp_path / "copy")


def test_verify_with_remote_checks_both_copies(run, url, store):
    ckpt("push", run, url)
    flip_last_bit(next(store.glob("checkpoint-300/*/model.safetensors")))
    findings = report("verify", run, "--remote", url, status=1)["findings"]
    [damaged] = [finding["path"] for finding in findings if finding["result"] != "ok"]
    assert len(findings) == 10 and damaged.startswith(f"{url}/checkpoint-300")


@pytest.mark.parametrize(
    ("line", "value"),
    [
        ("export {0} {1}", 200),
        ("convert {0}/checkpoint-300 {1}", 300),
        ("average {0} --last 2 -o {1}", 450),
        ("average {0}/checkpoint-100 {0}/checkpoint-200 -o {1}", 150),
    ],
)
def test_a_model_goes_from_a_url_to_a_url(line, value, pushed, tmp_path):
    release = f"file://{tmp_path}/release"
    assert (
        report(*(word.format(pushed, release) for word in line.split()))["destination"] == release
    )
    assert report("verify", release)["result"] == "ok"
    assert (load_file(tmp_path / "release")["h.0.weight"] == value).all()
    assert (tmp_path / "release/config.json").read_text() == "{}"


@pytest.mark.parametrize("name", ["a.safetensors", "a.ckptz"])
@pytest.mark.parametrize(
    ("line", "value"), [("convert run/checkpoint-300", 300), ("average run --last 2 -o", 450)]
)
def test_a_model_goes_to_a_file_at_a_url(line, value, name, run, url, store):
    ckpt(*line.split(), f"{url}/{name}")
    assert (load_file(store / name)["h.0.weight"] == value).all()


def test_a_run_that_was_only_copied_is_read_as_it_is(run, tmp_path):
    assert list(listing(f"file://{run}")) == list(LOSSES)
    assert report("pull", f"file://{run}", "copy")["copied"] == 5
    assert libckpt.verify(tmp_path / "copy")


def test_controls_in_keys_are_escaped(run, tmp_path):
    (tmp_path / "bucket").mkdir()
    url = f"file://{tmp_path}/bucket/{ODD}"
    for result in (
        ckpt("ls", url, status=1),
        ckpt("push", run, url),
        ckpt("ls", f"file://{tmp_path}/bucket"),
        ckpt("verify", url),
        ckpt("inspect", f"{url}/checkpoint-100"),
        ckpt("export", run, f"{url}-release"),
    ):
        assert_harmless(result)
        assert ODD_ESCAPED in result.stdout + result.stderr


def test_transfers_show_their_progress(run, url, terminal):
    ckpt("push", run, url, "--single-writer", stderr=terminal[1])
    assert "uploading 100%" in shown(terminal)
    ckpt("pull", url, "copy", stderr=terminal[1])
    assert "downloading 100%" in shown(terminal)


@pytest.mark.parametrize("command", ["push", "pull"])
def test_an_interrupted_transfer_stops_and_can_go_on(command, url, terminal, tmp_path):
    run = make_run(tmp_path / "out", **BY_LOSS)
    operands = (run, url) if command == "push" else (url, tmp_path / "copy")
    if command == "pull":
        ckpt("push", run, url)
    interrupt(signal.SIGINT, terminal, command, *operands)
    assert report(command, *operands)["copied"] > 0
    assert list(listing(operands[1])) == list(LOSSES)
    assert report("verify", operands[1])["result"] == "ok"
