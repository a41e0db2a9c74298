"""A state may hold objects: each is stored as its parts, and put together by the program."""

import argparse
import collections
import dataclasses
import enum
import functools
import json
import re
import subprocess
import sys
import threading
import types
from pathlib import Path

import libckpt
import numpy as np
import pytest
import safetensors
from libckpt import Run
from libckpt.numpy import load_file, save, save_file
from object_support import STANDARD, check_round_trips

Pair = collections.namedtuple("Pair", "mean count")
Stage = enum.Enum("Stage", "WARM MAIN")


@dataclasses.dataclass
class Best:
    loss: float = 9.0
    weights: object = None


def resumed(folder, saved, fresh):
    Run(folder).save(1, saved)
    Run(folder).resume(fresh)
    return fresh


def named(name, **fields):
    """A dataclass as another version of the program has it."""
    return dataclasses.make_dataclass(name, [(key, object, value) for key, value in fields.items()])


@pytest.mark.parametrize("first", range(0, 400, 100))
def test_what_a_save_accepts_a_resume_restores(tmp_path, first):
    for seed in range(first, first + 100):
        check_round_trips(STANDARD, seed, tmp_path / str(seed))


def test_what_cannot_change_is_replaced_and_all_else_is_updated_in_place(tmp_path):
    def state(n):
        held = [
            Best(n),
            argparse.Namespace(n=n),
            {n},
            collections.deque([n], 3),
            [n],
            np.full(1, n),
        ]
        return {"epoch": n, "path": Path(str(n)), **{f"held{at}": x for at, x in enumerate(held)}}

    fresh = state(0)
    before = dict(fresh)
    assert resumed(tmp_path, state(3), fresh) == state(3)
    assert [name for name in fresh if fresh[name] is not before[name]] == ["epoch", "path"]


def test_a_frozen_mapping_is_replaced_unless_the_state_is_frozen_too(tmp_path):
    frozen = types.MappingProxyType
    assert resumed(tmp_path, {"a": frozen({"n": 1})}, {"a": frozen({"n": 0})})["a"] == {"n": 1}
    with pytest.raises(TypeError, match=r'replaces state\["a"\], so the state must be a plain'):
        Run(tmp_path).resume(frozen({"a": frozen({"n": 0})}))


def test_a_replaced_item_warns_if_the_program_has_not_kept_the_dict(tmp_path, caplog):
    resumed(tmp_path, {"epoch": 3, "stats": {"n": 1}}, {"epoch": 0})
    Run(tmp_path).resume({"stats": {}})
    kept = {"epoch": 0}
    Run(tmp_path).resume(kept)
    assert kept == {"epoch": 3} and not caplog.messages
    Run(tmp_path).resume({"epoch": 0})
    assert re.match(r'state\["epoch"\] cannot change.*in a variable', caplog.messages[0])


def test_an_item_that_starts_as_an_empty_dict_may_become_anything(tmp_path):
    assert resumed(tmp_path, {"best": 3}, {"best": {}}) == {"best": 3}


def test_names_are_paths_but_named_tuples_in_dicts_keep_those_of_1_0(tmp_path):
    one = np.ones(1)
    state = {"a": Best(weights={0.5: Pair(one, 1)}), "b": (Pair(one, 1),), "c": {"x": Pair(one, 1)}}
    saved = Run(tmp_path).save(1, state)
    names = {}
    for item in state:
        with safetensors.safe_open(saved.path / f"{item}.safetensors", "np") as file:
            [names[item]] = file.keys()
    assert names == {"a": "weights.0.5.mean", "b": "0.mean", "c": "x.0"}


def test_without_a_class_load_gives_the_parts(tmp_path):
    saved = Run(tmp_path).save(1, {"a": Best(1.0, [Stage.MAIN, {Path("x")}, Pair(1, 2)])})
    parts = {"loss": 1.0, "weights": ["MAIN", {Path("x")}, {"mean": 1, "count": 2}]}
    assert saved.load("a") == parts
    Run(tmp_path).resume({"a": (peek := {})})
    assert peek == parts


def test_a_class_anywhere_in_the_live_state_will_do(tmp_path):
    saved = {"history": [Best(2.0), Best(1.0)], "stats": {"best": Best(1.0)}}
    assert resumed(tmp_path, saved, {"history": [], "stats": {"best": Best()}}) == saved


def test_a_class_that_the_resume_would_lack_fails_the_save(tmp_path):
    late = named("Late", loss=0)
    run, state = Run(tmp_path), {"stats": {"best": None}}
    run.resume(state)
    state["stats"]["best"] = late(1)
    with pytest.raises(TypeError, match=r'\["best"\]: a resume could not.*register\(Late\)'):
        run.save(1, state)
    assert run.latest() is None
    libckpt.register(late)
    run.save(1, state)
    Run(tmp_path).resume(fresh := {"stats": {"best": None}})
    assert fresh == state


def test_an_object_that_only_a_twin_can_take_warns_at_the_save(tmp_path, caplog):
    run, state = Run(tmp_path), {"pool": []}
    run.resume(state)
    state["pool"].append(np.random.default_rng(1))
    run.save(1, state)
    assert 'state["pool"][0] is a Generator that resume() was not given' in caplog.text
    with pytest.raises(
        ValueError, match=r'\["pool"\]\[0\]: it was saved as a Generator.*build one'
    ):
        Run(tmp_path).resume({"pool": []})


def test_another_class_is_a_mismatch_that_changes_nothing_until_it_has_the_name(tmp_path):
    old, new = named("AdamOptions", rate=0), named("SgdOptions", rate=0)
    fresh = {"stats": {"n": 0}, "options": new()}
    with pytest.raises(
        ValueError, match=r'saved as a AdamOptions.*a SgdOptions.*name="AdamOptions"'
    ):
        resumed(tmp_path, {"stats": {"n": 1}, "options": old(1)}, fresh)
    assert fresh == {"stats": {"n": 0}, "options": new()}
    libckpt.register(new, name="AdamOptions")
    Run(tmp_path).resume(fresh)
    assert fresh["options"] == new(1)


def test_a_new_field_keeps_its_value_and_a_lost_one_is_a_mismatch(tmp_path):
    wider = named("Options", a=0, b=5)
    assert resumed(tmp_path, {"x": named("Options", a=1)()}, {"x": wider()})["x"] == wider(1, 5)
    with pytest.raises(ValueError, match=r'state\["x"\]: Options was saved with a field "a"'):
        Run(tmp_path).resume({"x": named("Options", renamed=0)()})


def test_the_fields_of_a_named_tuple_go_by_name_and_a_cached_property_is_dropped(tmp_path):
    @dataclasses.dataclass
    class Area:
        side: int

        @functools.cached_property
        def area(self):
            return self.side**2

    swapped, live = collections.namedtuple("Pair", "count mean"), Area(1)
    assert live.area == 1
    saved = {"stats": {"pair": Pair(mean=0.5, count=2)}, "area": Area(3)}
    pair = resumed(tmp_path, saved, {"stats": {"pair": swapped(0, 0)}, "area": live})["stats"][
        "pair"
    ]
    assert (pair.mean, pair.count, live.area) == (0.5, 2, 9)


def test_an_array_that_no_longer_fits_what_the_program_starts_with_warns_once(tmp_path, caplog):
    run, state = Run(tmp_path), {"stats": {"best": np.zeros(1, np.float16)}}
    run.resume(state)
    run.save(1, state)
    assert not caplog.messages
    state["stats"]["best"] = 0.5
    for step in (2, 3):
        run.save(step, state)
    [warning] = caplog.messages
    assert '"best" of state["stats"] was F16 [1] at resume() and is now no tensor' in warning


def test_enum_members_go_by_name(tmp_path):
    later = enum.Enum("Stage", "FIRST WARM MAIN")
    assert resumed(tmp_path, {"x": Stage.WARM}, {"x": later.FIRST})["x"] is later.WARM
    with pytest.raises(ValueError, match='Stage has no member "WARM"'):
        Run(tmp_path).resume({"x": enum.Enum("Stage", "MAIN").MAIN})


def test_an_object_takes_the_dict_that_the_program_used_to_save_for_it(tmp_path):
    assert resumed(tmp_path, {"best": {"loss": 1.0}}, {"best": Best()})["best"] == Best(1.0)


def test_an_object_that_was_saved_in_two_places_is_one_again(tmp_path):
    def state(losses, current):
        tasks = list(map(Best, losses))
        return {"current": tasks[current], "tasks": tasks, "best": {"task": None}}

    saved, fresh = state([3.0, 30.0], 1), state([0.0, 0.0], 0)
    saved["best"]["task"] = saved["tasks"][0]
    first, second = fresh["tasks"]
    assert resumed(tmp_path, saved, fresh) == saved
    assert fresh["best"]["task"] is fresh["tasks"][0] is first
    assert fresh["current"] is fresh["tasks"][1] is second


@pytest.mark.parametrize("second", [1.0, 2.0])
def test_one_object_in_two_places_is_split_if_they_were_saved_apart(tmp_path, caplog, second):
    shared = Best()
    state = resumed(tmp_path, {"a": Best(1.0), "b": Best(second)}, {"a": shared, "b": shared})
    assert state == {"a": Best(1.0), "b": Best(second)} and state["a"] is not state["b"]
    assert 'state["b"] is the same object as state["a"], but they were saved apart' in caplog.text
    shared = np.random.default_rng()
    pair = [np.random.default_rng(seed) for seed in (1, 2)]
    with pytest.raises(ValueError, match=r'\["x"\]\[1\] is the same object'):
        resumed(tmp_path / "twins", {"x": pair}, {"x": [shared, shared]})


@pytest.mark.parametrize(
    ("value", "advice"),
    [
        (threading.Lock(), r"register\(lock, to_state, from_state\)"),
        (threading.Barrier(1), r"register\(Barrier\)"),
        (
            type("Window", (list,), {"__init__": lambda it: setattr(it, "at", 0)})(),
            "its attributes",
        ),
        (lambda: 0, "a file names no code"),
        (Best, "a file names no code"),
        ({np.random.default_rng()}, "found by its identity"),
        ({threading.Lock(): 1}, "cannot be stored"),
    ],
)
def test_anything_else_fails_the_save_with_its_place_and_the_remedy(tmp_path, value, advice):
    with pytest.raises(TypeError, match=rf'state\["a"\]\["weights"\]\[1\].*{advice}'):
        Run(tmp_path).save(1, {"a": Best(weights=[0, value])})
    assert not list(tmp_path.iterdir())
    with pytest.raises(TypeError, match=advice):  # And so does the first start.
        Run(tmp_path).resume({"a": Best(weights=[0, value])})


def test_an_object_that_holds_itself_is_refused(tmp_path):
    loop = Best()
    loop.weights = [loop]
    with pytest.raises(ValueError, match=r'\["weights"\]\[0\]: the state contains itself'):
        Run(tmp_path).save(1, {"a": loop})


class Buffer(list):
    """Its arrays grow, and its attributes are not all of it."""

    def load(self, rows):
        self[:] = rows.tolist()


def test_registered_functions_make_a_new_object_or_update_the_live_one(tmp_path):
    with pytest.raises(ValueError, match="more than its attributes"):
        libckpt.register(Buffer)
    libckpt.register(Buffer, lambda it: np.array(list(it)), lambda rows: Buffer(rows.tolist()))
    live = Buffer([0])
    made = resumed(tmp_path, {"x": Buffer([1, 2])}, {"x": live})["x"]
    assert (type(made), made, live) == (Buffer, [1, 2], [0])
    libckpt.register(Buffer, lambda it: np.array(list(it)), load_state=Buffer.load)
    Run(tmp_path).resume({"x": live})
    assert live == [1, 2]


def test_register_refuses_what_would_fail_later():
    with pytest.raises(TypeError, match="takes a class"):
        libckpt.register(Best())
    with pytest.raises(ValueError, match="to_state with from_state"):
        libckpt.register(Best, vars)
    libckpt.register(named("First"), name="taken")
    with pytest.raises(ValueError, match='"taken" is registered for .*First'):
        libckpt.register(named("Second"), name="taken")


def test_a_file_takes_what_a_load_can_make_alone(tmp_path):
    values = {"w": {0.5: {Path("a")}}, "dtype": np.dtype("f2")}
    save_file(values, tmp_path / "f.safetensors", {"note": "kept"})
    assert load_file(tmp_path / "f.safetensors") == values
    with pytest.raises(TypeError, match=r'tensors\["x"\]: .*register\(Best\) before saving'):
        save({"x": Best()})
    assert save({"a": collections.OrderedDict(b=Pair(1, 2))}) == save({"a": {"b": (1, 2)}})


def with_table(folder, rows):
    with Run(folder).stage(1) as staging:
        table = {"libckpt.classes": json.dumps(rows)}
        save_file({"x": ["touch called"]}, staging / "a.safetensors", table)


@pytest.mark.parametrize(
    ("label", "status"),
    [
        ("subprocess.Popen", "too_new"),
        ("dataclass:Popen", "mismatch"),
        ("registered:subprocess.Popen", "mismatch"),
        ("namedtuple:this.s", "mismatch"),
        ("timedelta", "mismatch"),
        ("enum:random Plain", "mismatch"),
        (3, "damaged"),
    ],
)
def test_a_file_can_have_nothing_imported_or_called(tmp_path, monkeypatch, label, status):
    monkeypatch.setattr(subprocess.Popen, "__init__", pytest.fail)
    with_table(tmp_path, [[["x"], label, None]])
    with pytest.raises(libckpt.Error) as caught:
        Run(tmp_path).resume({"a": {"x": None}})
    assert caught.value.status == status and "this" not in sys.modules


def test_restore_fills_the_arrays_of_an_object_and_leaves_the_rest(tmp_path):
    saved = Run(tmp_path).save(1, {"model": Best(1.0, {"w": np.ones(2)})})
    target = Best(2.0, {"w": np.zeros(2)})
    assert libckpt.restore(target, saved).loaded == ["weights.w"]
    assert (target.loss, target.weights["w"].tolist()) == (2.0, [1, 1])
