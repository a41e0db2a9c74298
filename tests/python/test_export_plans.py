"""Folders that follow an item's export plan, which is written by hand here."""

import json
import logging
from pathlib import Path

import libckpt
import numpy as np
import pytest
import safetensors.numpy
from libckpt import Run
from libckpt.numpy import load_file

MODEL = "model.safetensors"
FIRST = "run/checkpoint-1"


@pytest.fixture(autouse=True)
def in_tmp_path(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)


def view(source, offset, shape, strides):
    return {"view": source, "offset": offset, "shape": shape, "strides": strides}


def weights(seed=0):
    random = np.random.default_rng(seed)
    shapes = {"wte": (5, 4), "experts": (2, 6, 4), "q": (4, 4), "k": (2, 4), "unused": (3,)}
    made = {name: random.integers(-99, 99, shape).astype("f4") for name, shape in shapes.items()}
    return made | {"head": made["wte"], "steps": np.array([seed])}


TENSORS = {
    "wte.weight": "wte",
    "0.up": view("experts", 12, [3, 4], [4, 1]),
    "1.gate.T": view("experts", 24, [4, 3], [1, 4]),
    "qk": {"join": ["q", "k"], "dim": 0},
    "steps": "steps",
}
PLAN = {"weights": {MODEL: {"tensors": TENSORS, "aliases": {"head": "wte.weight"}}}}


def planned(of):
    return {
        "wte.weight": of["wte"],
        "0.up": of["experts"][0, 3:],
        "1.gate.T": of["experts"][1, :3].T,
        "qk": np.concatenate([of["q"], of["k"]]),
        "steps": of["steps"],
    }


def encoded(plan):
    return json.dumps({"version": 1} | plan).encode()


def save(plan=PLAN, step=1, files=None, state=None, path="run", **options):
    with Run(path, metric="loss", mode="min", **options) as run:
        files = {"model.export.json": encoded(plan), "config.json": b"{}"} | (files or {})
        run.save(step, state or {"model": weights(step)}, {"loss": 1 / step}, files=files)
    return Run(path)


def assert_holds(got, wanted):
    assert sorted(got) == sorted(wanted)
    for name, array in wanted.items():
        np.testing.assert_array_equal(got[name], array, strict=True)


def stored(folder="out", name=MODEL):
    """As a reader that knows nothing of libckpt sees it."""
    return safetensors.numpy.load_file(Path(folder, name))


def names(folder="out"):
    found = (path.relative_to(folder) for path in Path(folder).rglob("*") if path.is_file())
    return sorted(str(path) for path in found if path.name != ".ckpt-export.json")


def warnings(caplog):
    return [record.message for record in caplog.records if record.levelno >= logging.WARNING]


def test_an_export_has_the_plans_tensors_and_a_tie_is_stored_once(caplog):
    save().export("out")
    assert names() == ["config.json", MODEL] and not warnings(caplog)
    assert_holds(stored(), planned(weights(1)))
    assert_holds(load_file("out"), planned(weights(1)) | {"head": weights(1)["wte"]})
    libckpt.verify("out")


def test_a_planned_file_is_pytorchs_and_has_no_tree():
    state = {"model": {"layer": {"w": np.ones(2, "f4")}, "sizes": [1, 2]}}
    save({"weights": {MODEL: {"tensors": {"w": "layer.w"}}}}, state=state).export("out")
    assert "ckpt.tree" in safetensors.safe_open(f"{FIRST}/{MODEL}", "np").metadata()
    metadata = safetensors.safe_open(f"out/{MODEL}", "np").metadata()
    assert metadata["format"] == "pt" and "ckpt.tree" not in metadata


def test_the_index_of_shards_lists_only_what_they_store():
    save().export("out", max_shard_size=100)
    index = json.loads(Path("out", MODEL + ".index.json").read_text())
    assert len(set(index["weight_map"].values())) > 2
    found = {name: stored("out", shard)[name] for name, shard in index["weight_map"].items()}
    assert_holds(found, planned(weights(1)))
    assert_holds(load_file("out"), planned(weights(1)) | {"head": weights(1)["wte"]})


def test_several_files_go_in_their_folders_and_some_are_never_sharded(caplog):
    files = ["adapter_model.safetensors", "2_Dense/model.safetensors", "a/b/c.safetensors"]
    plan = {"weights": {name: {"tensors": {"x": "q", "y": "k"}} for name in files}}
    save(plan, files={"2_Dense/config.json": b"{}"}).export("out", max_shard_size=70)
    assert names() == sorted([*files, "config.json", "2_Dense/config.json"])
    for name in files:
        assert_holds(stored("out", name), {"x": weights(1)["q"], "y": weights(1)["k"]})
        assert sum(f"out/{name} is over the shard size" in line for line in warnings(caplog)) == 1
    libckpt.verify("out")
    Run("run").export("out")


def test_a_cast_counts_each_lost_value_once(caplog):
    values = weights(1)
    values["experts"][1, 0, :2] = 1e9
    save(state={"model": values}).export("out", dtype="F16")
    with np.errstate(over="ignore"):
        halves = {name: array.astype("f2") for name, array in planned(values).items()}
    assert_holds(stored(), halves | {"steps": values["steps"]})
    (warning,) = warnings(caplog)
    assert '2 of the values of "experts"' in warning


def test_an_average_follows_the_newest_plan(caplog):
    values = [weights(1), weights(2)]
    values[0]["experts"][1, 0, :3] = 1e9
    save({"refusal": "not this one"}, 1, state={"model": values[0]})
    save(PLAN, 2, state={"model": values[1]})
    libckpt.average([FIRST, "run/checkpoint-2"], "out", dtype="F16")
    with np.errstate(over="ignore"):
        mean = {name: ((values[0][name] + values[1][name]) / 2).astype("f2") for name in values[0]}
    assert_holds(stored(), planned(mean | {"steps": values[1]["steps"]}))
    (warning,) = warnings(caplog)
    assert '3 of the means of "experts"' in warning


def test_export_best_and_sweeps_follow_it():
    save(path="trials/run-1", export_best="best")
    assert_holds(stored("best"), planned(weights(1)))
    libckpt.sweep("trials", metric="loss", mode="min", export="winner", final=True)
    assert_holds(stored("winner"), planned(weights(1)))


def test_a_conversion_follows_it_into_a_folder_but_not_into_a_file(caplog):
    save()
    report = libckpt.convert(FIRST, "out", dtype="F64")
    assert sorted(stored()) == sorted(TENSORS) and not warnings(caplog)
    assert list(report.skipped) == ["unused"]
    assert sorted(report.loaded) == ["experts", "head", "k", "q", "steps", "wte"]
    assert sorted(report.cast) == ["experts", "head", "k", "q", "wte"]
    assert not libckpt.convert(FIRST, "one.safetensors").skipped
    assert_holds(load_file("one.safetensors"), weights(1))


@pytest.mark.parametrize(
    "rules, left_out, added",
    [
        ({"skip": "k"}, "k", {}),
        ({"skip": "head"}, "head", {}),
        ({"rename": {"unused": "used"}}, "unused", {"used": "unused"}),
        ({"rename": {"q": "k", "k": "q"}}, "q", {"q": "k", "k": "q"}),
    ],
)
def test_rules_that_change_what_the_plan_needs_set_it_aside(caplog, rules, left_out, added):
    save()
    libckpt.convert(FIRST, "out", **rules)
    wanted = {name: array for name, array in weights(1).items() if name != left_out}
    assert_holds(stored(), wanted | {new: weights(1)[old] for new, old in added.items()})
    (warning,) = warnings(caplog)
    assert "out does not have the names that the model's library" in warning
    assert names() == ["config.json", MODEL]


def test_rules_may_skip_what_the_plan_leaves_out(caplog):
    save()
    libckpt.convert(FIRST, "out", skip="unused")
    assert_holds(stored(), planned(weights(1)))
    assert not warnings(caplog)


def test_a_plan_that_changes_nothing_gives_the_checkpoints_own_file(caplog):
    values = {"b": np.ones(2, "f4"), "a": np.zeros(3, "f4")}
    plan = {"weights": {"adapter_model.safetensors": {"tensors": {"a": "a", "b": "b"}}}}
    save(plan, state={"model": values}).export("out")
    assert Path("out/adapter_model.safetensors").read_bytes() == Path(FIRST, MODEL).read_bytes()
    save({"weights": {MODEL: {"tensors": {"a": "a", "b": "b"}}}}, 2, state={"model": values})
    libckpt.convert("run/checkpoint-2", "part", skip="a")
    assert list(stored("part")) == ["b"] and not warnings(caplog)


def test_each_item_gets_its_own_files():
    files = {
        "generation_config.json": b"model's",
        "tokenizer.json": b"shared",
        "teacher.export.json": encoded(PLAN | {"omit": ["generation_config.json", "absent"]}),
        "teacher.export/config.json": b"teacher's",
        "teacher.export/1_Pooling/config.json": b"pooling",
        "plain.export/config.json": b"plain's",
        "notes.export.json": b"of no item",
    }
    state = {"model": weights(1), "teacher": weights(2), "plain": weights(3)}
    run, shared = save(files=files, state=state), [MODEL, "notes.export.json", "tokenizer.json"]
    for item in state:
        run.export(item, item=item)
    assert names("model") == names("plain") == ["config.json", "generation_config.json", *shared]
    assert names("teacher") == ["1_Pooling/config.json", "config.json", *shared]
    configs = [Path(item, "config.json").read_bytes() for item in state]
    assert configs == [b"{}", b"teacher's", b"plain's"]
    assert_holds(stored("teacher"), planned(weights(2)))
    run.export("fewer", item="teacher", exclude="1_Pooling/*")
    assert names("fewer") == ["config.json", *shared]


def test_an_item_named_for_a_library_goes_along_unless_a_plan_is_about_it(caplog):
    adapter = "adapter_model.safetensors"
    state = {"model": weights(1), "adapter_model": weights(2)}
    files = {"policy/" + adapter: safetensors.numpy.save(weights(3))}
    save(state=state, files=files).export("along")
    assert_holds(stored("along", adapter), weights(2))
    assert_holds(stored("along", "policy/" + adapter), weights(3))

    plan = {"weights": {name: {"tensors": {"x": "q"}} for name in (adapter, *files)}}
    save(plan, state=state, files=files, path="second").export("written")
    assert names("written") == [adapter, "config.json", *files] and not warnings(caplog)
    for name in (adapter, *files):
        assert_holds(stored("written", name), {"x": weights(1)["q"]})

    files = {"adapter_model.export.json": encoded(plan)}
    save(state=state, files=files, path="third").export("left")
    assert names("left") == ["config.json", MODEL]
    assert warnings(caplog) == [f"left out of left: {adapter}"]


def test_its_warnings_are_logged(caplog):
    save(PLAN | {"warnings": ["100%s of the head is new", "second"]}).export("out")
    assert warnings(caplog) == ["out: 100%s of the head is new", "out: second"]


def test_a_refusal_stops_folders_but_not_saves_or_files(caplog):
    for step in (1, 2):
        run = save({"refusal": "it lacks its frozen base"}, step, export_best="best")
    assert len(warnings(caplog)) == 2 and "it lacks its frozen base" in warnings(caplog)[0]
    for call in (
        lambda: run.export("deep/out"),
        lambda: libckpt.convert(FIRST, "deep/out", skip="k"),
        lambda: libckpt.average([FIRST], "deep/out"),
    ):
        with pytest.raises(libckpt.Error, match='"model".*it lacks its frozen base') as caught:
            call()
        assert caught.value.status == "invalid"
    assert sorted(path.name for path in Path().iterdir()) == ["run"]
    libckpt.convert(FIRST, "one.safetensors")
    assert run.best().step == 2


def test_export_best_warns_once_of_a_refusal(caplog):
    files = {"model.export.json": encoded({"refusal": "it lacks its frozen base"})}
    with Run("run", metric="loss", mode="min", export_best="best") as run:
        for step in (1, 2, 3):
            run.save(step, {"model": weights(step)}, {"loss": 1 / step}, files=files)
    (warning,) = warnings(caplog)
    assert "it lacks its frozen base" in warning


def nested(depth):
    return view(nested(depth - 1), 0, [2], [1]) if depth else "q"


def one(tensor, name=MODEL, **more):
    return {"weights": {name: {"tensors": {"x": tensor}} | more}}


BAD_PLANS = [
    ({"version": 2}, "too_new", "later libckpt"),
    ({"version": None} | PLAN, "invalid", "lacks its version"),
    ({}, "invalid", 'neither "weights" nor'),
    ({"refusal": 1}, "invalid", "refusal"),
    (PLAN | {"omit": "x"}, "invalid", '"omit" must be a list of strings'),
    (PLAN | {"warnings": [1]}, "invalid", '"warnings" must be a list of strings'),
    ({"weights": {MODEL: {}}}, "invalid", 'no "tensors"'),
    ({"weights": {MODEL: {"tensors": {"__metadata__": "q"}}}}, "invalid", "can be called"),
    (one("q", "../model.safetensors"), "invalid", "must stay inside"),
    (one("q", "a/.b/model.safetensors"), "invalid", "not be hidden"),
    (one("q", "model.bin"), "invalid", "end in .safetensors"),
    (one("q", aliases={"y": "q"}), "invalid", 'alias "y" is of none'),
    (one("q", aliases={"x": "x"}), "invalid", "both a tensor and an alias"),
    (one(7), "invalid", 'tensor "x": a tensor must be one of'),
    (one(view("q", 0, [2], [-1])), "invalid", "integers of 0 or more"),
    (one(view("q", 0, [2], [1, 1])), "invalid", "of one length"),
    (one({"join": [], "dim": 0}), "invalid", "a join needs"),
    (one(nested(17)), "limit", "nested more than 16 deep"),
    (one(view("q", 0, [1] * 65, [1] * 65)), "limit", "more than 64 dimensions"),
    (one({"join": ["q", "v"], "dim": 0}), "mismatch", 'tensor "x": there is no tensor "v"'),
    (one(view("q", 1, [4, 4], [4, 1])), "mismatch", r"\[4, 4\] at offset 1 reaches past"),
    (one(view("q", 0, [5], [2**62])), "mismatch", "reaches past"),
    (one(view("q", 2, [2, 2], [2**63 - 1] * 2)), "mismatch", "reaches past"),
    (one(view("q", 0, [2**32, 2**32], [0, 0])), "mismatch", "overflows"),
    (one({"join": ["q", "k"], "dim": 1}), "mismatch", r"F32 \[4, 4\] and F32 \[2, 4\] cannot"),
    (one({"join": ["unused", "steps"], "dim": 0}), "mismatch", r"F32 \[3\] and I64 \[1\] cannot"),
    (one({"join": ["q"], "dim": 2}), "mismatch", "no dimension 2"),
]


@pytest.mark.parametrize("plan, status, words", BAD_PLANS)
def test_a_bad_plan_is_named_and_costs_no_earlier_export(plan, status, words):
    save().export("out")
    run = save(plan, 2)
    with pytest.raises(libckpt.Error, match=f"checkpoint-2/model.export.json: .*{words}") as caught:
        run.export("out")
    assert caught.value.status == status
    assert_holds(stored(), planned(weights(1)))


def test_the_deepest_plan_with_keys_of_a_later_release_is_followed():
    save(one(nested(16) | {"new": 1}, new=2) | {"new": 3}).export("out")
    assert_holds(stored(), {"x": weights(1)["q"][0, :2]})


def test_a_damaged_plan_is_not_followed():
    run, path = save(), Path(FIRST, "model.export.json")
    path.chmod(0o644)
    path.write_bytes(path.read_bytes().replace(b'"offset": 12', b'"offset": 13'))
    with pytest.raises(libckpt.Error, match="model.export.json fails its checksum") as caught:
        run.export("out")
    assert caught.value.status == "damaged"
