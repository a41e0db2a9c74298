"""The storage for torch.distributed.checkpoint, in one process."""

import enum
import io
import threading

import libckpt
import numpy as np
import pytest
import safetensors.torch
import torch
import torch.distributed.checkpoint as dcp
from libckpt.dcp import StorageReader, StorageWriter

pytestmark = pytest.mark.filterwarnings("ignore:torch.distributed is disabled")

Phase = enum.IntEnum("Phase", ["WARM_UP", "DECAY"], start=0)


def save(state, run, step, planner=None, **keywords):
    writer = StorageWriter(run, step, **keywords)
    dcp.save(state, storage_writer=writer, planner=planner, no_dist=True)
    return writer.checkpoint


def load(state, source, step=None, planner=None):
    reader = StorageReader(source, step)
    dcp.load(state, storage_reader=reader, planner=planner, no_dist=True)
    return reader.checkpoint


def filled(value):
    return {"model": {"weight": torch.full((2, 3), float(value))}}


def trained(seed):
    torch.manual_seed(seed)
    model = torch.nn.Sequential(torch.nn.Linear(3, 4), torch.nn.BatchNorm1d(4))
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.1 * seed, betas=(0.1 * seed, 0.9))
    for _ in range(seed):
        model(torch.randn(5, 3)).pow(3).sum().backward()
        optimizer.step()
    return {"model": model, "optimizer": optimizer}


def assert_same_training(left, right):
    for part in (lambda s: s["model"].state_dict(), lambda s: s["optimizer"].state_dict()["state"]):
        torch.testing.assert_close(part(left), part(right), rtol=0, atol=0)
    groups = [state["optimizer"].state_dict()["param_groups"] for state in (left, right)]
    assert groups[0] == groups[1]


def test_a_save_is_an_ordinary_checkpoint_whose_model_exports_under_its_own_names(tmp_path):
    state = trained(1)
    saved = save(state, libckpt.Run(tmp_path / "run"), 7, metrics={"loss": 0.5}, files={"a": b"b"})
    assert (saved.step, saved.metrics, saved.files) == (7, {"loss": 0.5}, ("a",))
    assert sorted(saved.items) == ["model", "optimizer"]
    exported = safetensors.torch.load_file(saved.export(tmp_path / "out") / "model.safetensors")
    torch.testing.assert_close(exported, state["model"].state_dict(), rtol=0, atol=0)


@pytest.mark.parametrize("by_run", [False, True], ids=["by the writer", "by Run.save"])
def test_the_reader_loads_a_model_and_its_optimizer(tmp_path, by_run):
    run, state, fresh = libckpt.Run(tmp_path), trained(1), trained(2)
    run.save(1, state) if by_run else save(state, run, 1)
    load(fresh, run)
    assert_same_training(fresh, state)


def test_saves_prune_by_the_run_and_the_reader_takes_the_step_that_it_is_given(tmp_path):
    run = libckpt.Run(tmp_path, keep_last=2, keep_best=1, metric="loss", mode="min")
    for step in range(1, 5):
        save(filled(step), run, step, metrics={"loss": step})
    assert [each.step for each in run.checkpoints()] == [1, 3, 4]
    for choice, step in [((run,), 4), ((run, "best"), 1), ((run, 3), 3), ((run.best(),), 1)]:
        state = filled(0)
        assert load(state, *choice).step == step
        torch.testing.assert_close(state, filled(step))


def test_values_come_back_and_no_pickle_is_stored(tmp_path):
    def values(n):
        return {
            "step": n,
            "a/b": {"text": str(n)},
            "dcp": {"none": None if n else 0},
            "rng.rank-00001": {"seed": 2**80 * n},
            "rows": [torch.full((2,), n), {"bytes": b"\x80" * n}],
            "data": {
                "order": list(range(100 * n)),
                "pair": (n, torch.tensor([n])),
                "phase": Phase(n),
                "array": np.arange(n + 1),
                "scalar": np.float32(n),
                "nothing": torch.empty(0, 3),
            },
        }

    saved, state = save(values(1), libckpt.Run(tmp_path), 1), values(0)
    load(state, saved)
    assert repr(state) == repr(values(1))
    assert sorted(saved.items) == ["data", "dcp"]
    assert {file.suffix for file in saved.path.iterdir()} == {".json", ".safetensors"}
    assert saved.load("data")["order"] == list(range(100))


def test_an_empty_dict_keeps_its_place_in_a_list(tmp_path):
    state = {"data": {"rows": [{}, {"a": 1}]}}
    assert save(state, libckpt.Run(tmp_path), 1).load("data") == state["data"]


@pytest.mark.parametrize("value", [{1}, io.BytesIO(b"\x80")], ids=["set", "BytesIO"])
def test_a_value_that_needs_a_pickle_is_refused_by_name(tmp_path, value):
    run = libckpt.Run(tmp_path)
    with pytest.raises(dcp.CheckpointException, match=r'state\["data.seen"\]: a value of type'):
        save(filled(1) | {"data": {"seen": value}}, run, 1)
    assert run.checkpoints() == []


def test_floats_are_cast_to_their_targets_and_nothing_else_is(tmp_path):
    saved = save(filled(1.5), libckpt.Run(tmp_path), 1)
    narrow = torch.zeros(3, 2, dtype=torch.bfloat16).T
    load({"model": {"weight": narrow}}, saved)
    assert narrow.tolist() == [[1.5] * 3] * 2
    with pytest.raises(dcp.CheckpointException, match="weight.* F32 .* I32"):
        load({"model": {"weight": torch.zeros(2, 3, dtype=torch.int32)}}, saved)


def test_a_flipped_bit_fails_the_load(tmp_path):
    saved = save(filled(1), libckpt.Run(tmp_path), 1)
    file = saved.path / "model.safetensors"
    data = file.read_bytes()
    file.write_bytes(data[:-1] + bytes([data[-1] ^ 1]))
    with pytest.raises(dcp.CheckpointException, match="checksum"):
        load(filled(0), saved)


def test_a_planner_that_caches_its_plans_still_saves_everything(tmp_path):
    class Caching(dcp.DefaultSavePlanner):
        """torch keeps its cache by the name of the class."""

    run, state = libckpt.Run(tmp_path), filled(0) | {"step": 0}
    for step in (1, 2):
        save(filled(step) | {"step": step}, run, step, Caching(enable_plan_caching=True))
    load(state, run)
    torch.testing.assert_close(state, filled(2) | {"step": 2})


def test_an_async_save_holds_the_state_as_it_was(tmp_path):
    run, state = libckpt.Run(tmp_path), filled(1)
    future = dcp.async_save(state, storage_writer=StorageWriter(run, 1), no_dist=True)
    state["model"]["weight"].zero_()
    future.result()
    torch.testing.assert_close(run.latest().load("model"), filled(1)["model"])


def test_a_collective_call_is_refused_while_an_async_save_is_pending(tmp_path):
    started, released = threading.Event(), threading.Event()

    class Slow:
        def save_pretrained(self, folder):
            started.set()
            released.wait(60)

    run = libckpt.Run(tmp_path)
    writer = StorageWriter(run, 1, files=[Slow()])
    future = dcp.async_save(filled(1), storage_writer=writer, no_dist=True)
    assert started.wait(60)
    with pytest.raises(ValueError, match=r"should_save.*async_save"):
        run.should_save(2)
    released.set()
    future.result()
    assert run.save(2, filled(2)).step == 2


def test_a_step_that_exists_is_replaced_only_on_request(tmp_path):
    run = libckpt.Run(tmp_path)
    save(filled(1), run, 1)
    with pytest.raises(dcp.CheckpointException, match="FileExistsError"):
        save(filled(2), run, 1)
    saved = save(filled(3), run, 1, if_exists="overwrite")
    torch.testing.assert_close(saved.load("model"), filled(3)["model"])


def test_arguments_that_make_no_sense_are_refused(tmp_path):
    run = libckpt.Run(tmp_path)
    with pytest.raises(dcp.CheckpointException, match="no checkpoint"):
        load(filled(0), run)
    with pytest.raises(ValueError, match="checkpoint_id"):
        dcp.save(filled(1), checkpoint_id=tmp_path, storage_writer=StorageWriter(run, 1))
    with pytest.raises(ValueError, match="step"):
        StorageReader(save(filled(1), run, 1), 2)
    for make in (StorageReader, StorageWriter):
        with pytest.raises(TypeError, match="libckpt.Run"):
            make(tmp_path, 1)
