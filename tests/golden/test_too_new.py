"""What a later libckpt wrote is refused as too new, and is neither deleted nor overwritten."""

import json
import re
import zlib
from pathlib import Path

import libckpt
import pytest
import safetensors.numpy
from contents_1_0 import state, weights
from libckpt import Run
from libckpt.numpy import load_file
from run_support import steps

LATER = 99
NEWEST = Path("run/checkpoint-40")


def crc(data):
    return b"%08x" % zlib.crc32(data)


def replaced(data, old, new):
    assert old in data
    return data.replace(old, new, 1)


def sealed(text):
    """A manifest, note or line of history, with its checksum made right."""
    end = re.search(rb'"checksum": ?"', text).end() + 8
    return text[: end - 8] + crc(text[end:]) + text[end:]


def raise_version(path, seal=bytes):
    path = Path(path)
    path.write_bytes(seal(replaced(path.read_bytes(), b'"version": 1', b'"version": %d' % LATER)))


def edit_header(path, *changes):
    """Replaces text in a header, which keeps its length and a right checksum."""
    data = Path(path).read_bytes()
    header = data[:4096]
    for old, new in changes:
        header = replaced(header, old, new).ljust(4096)[:4096]
    at = re.search(rb'"ckpt.checksums":"\d+:\w{8}:', header)
    if at:
        before, after = header[: at.end()], header[at.end() + 8 :]
        header = before + crc(before + b"0" * 8 + after) + after
    Path(path).write_bytes(header + data[4096:])


@pytest.fixture
def refused(digests):
    """Checks that each call fails as too new, naming `culprit`, and changes nothing."""

    def check(culprit, *calls):
        before = digests()
        for call in calls:
            with pytest.raises(libckpt.Error, match="later libckpt|upgrade") as caught:
                call()
            assert caught.value.status == "too_new" and culprit in str(caught.value)
        assert digests() == before

    return check


def resume(folder="run"):
    return Run(folder).resume(state(0))


def sweep():
    return libckpt.sweep("sweep", metric="eval_loss", mode="max", keep_best=1, final=True)


def test_a_manifest(refused, digests):
    raise_version(NEWEST / "ckpt.json", sealed)
    run = Run("run", keep_last=1)
    refused("checkpoint-40", resume, run.latest, lambda: libckpt.verify("run"))
    refused("checkpoint-40", lambda: run.pin(40), lambda: run.export("new", step=40))
    refused("checkpoint-40", lambda: run.save(40, state(1), if_exists="overwrite"))

    theirs = {item for item in digests().items() if item[0].startswith(str(NEWEST))}
    run.save(50, state(50))
    run.prune()
    assert theirs <= digests().items()


CHECKSUMS = (b'"ckpt.checksums":"1:', b'"ckpt.checksums":"2:')
EXTRAS = (b'"format":"pt"', b'"ckpt.version":"%d","format":"pt"' % LATER)
UNKNOWN_DTYPE = (b'"F32"', b'"F31"')


@pytest.mark.parametrize(
    "changes",
    [[CHECKSUMS], [EXTRAS], [UNKNOWN_DTYPE], [CHECKSUMS, UNKNOWN_DTYPE]],
    ids=["checksums", "extras", "dtype", "checksums and dtype"],
)
def test_a_header(refused, changes):
    path = NEWEST / "model.safetensors"
    edit_header(path, *changes)
    refused(str(path), lambda: load_file(path), resume, lambda: libckpt.verify("run"))


def test_blocks(refused):
    path = "ranks/checkpoint-5/model.rank-00001.safetensors"
    edit_header(path, EXTRAS, (rb"\"start\"", rb"\"stride\""))
    refused(path, lambda: load_file(path), lambda: Run("ranks").resume({"model": weights(0)}))


def test_extras_without_checksums(refused):
    safetensors.numpy.save_file(weights(1), "bare.safetensors", {"ckpt.version": "2"})
    refused("bare.safetensors", lambda: load_file("bare.safetensors"))


def test_a_version_that_another_tool_copied_is_stale(golden):
    edit_header("deduped.safetensors", EXTRAS)
    copied = safetensors.safe_open("deduped.safetensors", "np").metadata()
    safetensors.numpy.save_file(weights(1), "rewritten.safetensors", copied)
    assert load_file("rewritten.safetensors")["b"].tolist() == [1, -1]


def test_a_tree(refused):
    edit_header("nested.safetensors", (rb"\"version\":1", rb"\"version\":2"))
    refused("version 2", lambda: load_file("nested.safetensors"))
    assert libckpt.safe_open("nested.safetensors", "np").get_tensor("a.b").tolist() == [1]


def test_a_tree_of_version_zero_is_damaged(golden):
    edit_header("nested.safetensors", (rb"\"version\":1", rb"\"version\":0"))
    with pytest.raises(libckpt.Error, match="malformed") as caught:
        load_file("nested.safetensors")
    assert caught.value.status == "damaged"


def test_a_shard_index(refused):
    path = Path("sharded/model.safetensors.index.json")
    path.write_text(json.dumps({"metadata": {"ckpt.version": LATER}}))
    refused(str(path), lambda: load_file("sharded"))


@pytest.mark.parametrize("in_run", [False, True], ids=["alone", "in a run"])
def test_a_compressed_file(refused, in_run):
    path = Path("compressed-run/checkpoint-1/optimizer.ckptz" if in_run else "compressed.ckptz")
    data = bytearray(path.read_bytes())
    data[8] = LATER
    data[28:32] = zlib.crc32(data[:28]).to_bytes(4, "little")
    path.write_bytes(data)
    refused(str(path), lambda: resume("compressed-run") if in_run else load_file(path))


def test_a_policy(refused, caplog):
    path = Path("run/.ckpt/policy.json")
    raise_version(path)
    theirs, run = path.read_bytes(), Run("run", keep_last=1)
    refused("policy.json", run.prune, Run("run").best, lambda: Run("run").prune(keep_last=1))

    run.save(50, state(50))
    assert "later libckpt" in caplog.text
    assert path.read_bytes() == theirs and steps(run) == [10, 20, 40, 50]


def test_a_line_of_history(refused):
    path = Path("run/.ckpt/history.jsonl")
    theirs = path.read_bytes() + sealed(b'{"checksum":"00000000","version":%d}' % LATER) + b"\n"
    path.write_bytes(theirs)
    refused("history.jsonl", Run("run").history)

    Run("run").save(50, state(50), {"loss": 1})
    assert path.read_bytes().startswith(theirs) and path.read_bytes() != theirs


def test_a_marker(refused):
    raise_version("export/.ckpt-export.json")
    refused(".ckpt-export.json", lambda: Run("run").export("export", step=40))


def test_an_export_plan(refused):
    run = Run("run")
    run.save(50, state(50), files={"model.export.json": b'{"version": %d}' % LATER})
    refused(
        "checkpoint-50/model.export.json",
        lambda: run.export("export", step=50),
        lambda: libckpt.convert("run/checkpoint-50", "new"),
    )
    assert resume().step == 50


def test_a_ledger(refused):
    raise_version("sweep/.ckpt/ledger.json")
    refused("ledger.json", sweep)


def test_a_note(refused):
    name, run = "note-checkpoint-3.json", Run("sweep/run-2", keep_last=1)
    raise_version(f"sweep/run-2/.ckpt/{name}", sealed)
    refused(name, run.prune, lambda: run.unpin(3), lambda: run.score(3, bleu=1))

    (trial,) = (each for each in sweep().trials if each.name == "run-2")
    assert trial.standing == "failed" and name in trial.reason and steps(run) == [3]


HEAD = Path("store/.ckpt/head.json")
RECORD = Path("tiered/.ckpt/remote.json")


@pytest.fixture
def url(golden, tmp_path, monkeypatch):
    """A store with steps 1 to 3, of which the folder "tiered" has the last."""
    monkeypatch.setenv("CKPT_CACHE", str(tmp_path / "cache"))
    url = f"file://{golden}/store"
    with Run("tiered", remote=url, keep_local=1) as run:
        for step in 1, 2, 3:
            run.save(step, state(step), {"loss": step})
    return url


def calls_on(path, **options):
    """Each has a new handle, which has seen nothing yet."""
    calls = [
        lambda run: run.resume(state(0)),
        lambda run: run.latest(),
        lambda run: run.prune(),
        lambda run: run.pin(2),
        lambda run: run.score(2, bleu=1),
        lambda run: run.export("new", step=2),
        lambda run: run.save(4, state(4)),
        lambda run: run.save(3, state(4), if_exists="overwrite"),
    ]
    if options:
        calls += [Run.push, Run.pull]
    return [lambda call=call: call(Run(path, keep_last=1, **options)) for call in calls]


def test_a_head(refused, url):
    raise_version(HEAD, sealed)
    refused("head.json", *calls_on(url), *calls_on("tiered", remote=url))
    refused("head.json", lambda: libckpt.verify(url))
    refused("head.json", lambda: load_file(f"{url}/checkpoint-2/model.safetensors"))


def test_a_head_that_changes_under_a_trainer(url, digests):
    run = Run("tiered", remote=url, keep_last=2)
    run.save(4, state(4))
    run.wait()
    raise_version(HEAD, sealed)
    before = digests()
    with pytest.raises(libckpt.Error, match="head.json") as caught:
        run.save(5, state(5))
        run.wait()
    assert caught.value.status == "too_new"
    changed = {name for name, _ in before.items() ^ digests().items()}
    assert all(name.startswith("tiered/") for name in changed) and str(RECORD) not in changed
    assert Path("tiered/checkpoint-5/ckpt.json").exists()


def test_a_record_of_a_store(refused, url):
    raise_version(RECORD, sealed)
    refused("remote.json", *calls_on("tiered", remote=url), *calls_on("tiered"))


def test_unknown_keys_of_a_head_survive_its_swaps(url):
    head = json.loads(HEAD.read_text())
    head["later"] = {"kept": [1, None]}
    for entry in head["live"]:
        entry["later"] = entry["step"]
    HEAD.write_bytes(sealed(json.dumps(head, indent=2).encode()))

    with Run(url, keep_last=3, keep_training=1) as run:
        run.pin(3)
        run.score(2, bleu=1)
        run.save(4, state(4))
    after = json.loads(HEAD.read_text())
    assert after["later"] == head["later"]
    assert [entry.get("later") for entry in after["live"]] == [2, 3, None]
    assert [entry["later"] for entry in after["retired"]] == [1]
