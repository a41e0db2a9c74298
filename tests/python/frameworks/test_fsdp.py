"""A GPT-2 under FSDP2, saved by real ranks and resumed by as many, by fewer and by one."""

import json
import os
import shutil
import signal

import libckpt
import pytest
import torch
import torch._lazy.metrics
import torch._lazy.ts_backend
import torch.distributed as dist
from libckpt._arrays.staged import Staged
from libckpt.torch import save_file
from ranks import KILLED, launch
from torch.distributed.device_mesh import DeviceMesh, init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.tensor import DTensor, Replicate, Shard
from transformers import AutoModelForCausalLM, GPT2Config, GPT2LMHeadModel

# Four ranks split the 61 words unevenly, and the 6 positions so that the last has none.
WORDS, POSITIONS = 61, 6


def build(seed, mesh=None):
    """The state of a training job, which is sharded if there is a group."""
    torch.manual_seed(seed)
    sizes = {"vocab_size": WORDS, "n_positions": POSITIONS, "n_embd": 16, "n_layer": 2, "n_head": 2}
    model = GPT2LMHeadModel(GPT2Config(**sizes, bos_token_id=0, eos_token_id=0))
    if dist.is_initialized():
        mesh = mesh or init_device_mesh("cpu", (dist.get_world_size(),))
        for part in (*model.transformer.h, model):
            fully_shard(part, mesh=mesh)
        torch.manual_seed(100 * seed + dist.get_rank())
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    return {"model": model, "optimizer": optimizer, "rng": libckpt.rng}


def train(state, steps):
    for _ in range(steps):
        words = torch.randint(WORDS, (2, POSITIONS))
        state["model"](words, labels=words).loss.backward()
        state["optimizer"].step()
        state["optimizer"].zero_grad()


def values(state):
    """The bytes of every whole tensor."""
    tensors = dict(state["model"].state_dict())
    for index, moments in state["optimizer"].state_dict()["state"].items():
        tensors |= {f"state.{index}.{key}": moment for key, moment in moments.items()}
    return {
        name: (each.full_tensor() if isinstance(each, DTensor) else each).numpy().tobytes()
        for name, each in tensors.items()
    }


def weights(whole):
    return {name: data for name, data in whole.items() if not name.startswith("state.")}


def train_and_save(folder):
    state, seen = build(1), {}
    with libckpt.Run(folder, metric="loss", mode="min") as run:
        assert run.resume(state) is None
        assert (run.rank, run.ranks) == (dist.get_rank(), 4)
        for step in (1, 2):
            train(state, 1)
            saved = run.save(step, state, {"loss": 1 / step + run.rank})
            assert (saved.step, saved.ranks, saved.metrics) == (step, 4, {"loss": 1 / step})
            seen[step] = values(state)
    train(state, 2)
    return seen | {4: values(state)}


@pytest.fixture(scope="module")
def original(tmp_path_factory):
    """A run of steps 1 and 2 by four ranks, and their values then and at step 4."""
    folder = tmp_path_factory.mktemp("fsdp")
    return folder, launch(4, train_and_save, folder)[0]


@pytest.fixture
def copied(original, tmp_path):
    return shutil.copytree(original[0], tmp_path / "run"), original[1]


def resume_and_train(folder, mesh_shape=None):
    names = ("replicate", "shard")
    state = build(2, mesh_shape and init_device_mesh("cpu", mesh_shape, mesh_dim_names=names))
    parameters = list(state["model"].parameters())
    places = [local(each).data_ptr() for each in parameters]
    step = libckpt.Run(folder).resume(state).step
    assert places == [local(each).data_ptr() for each in state["model"].parameters()]
    assert state["model"].lm_head.weight is state["model"].transformer.wte.weight
    for parameter in parameters:
        moment = local(state["optimizer"].state[parameter]["exp_avg"])
        assert moment.shape == local(parameter).shape
        assert moment.untyped_storage().nbytes() == moment.nbytes
    resumed = values(state)
    train(state, 2)
    libckpt.Run(folder).save(4, state, rewind=True)
    return step, resumed, values(state)


def local(tensor):
    return tensor.to_local() if isinstance(tensor, DTensor) else tensor


def test_four_ranks_resume_and_go_on_bit_for_bit(copied):
    folder, seen = copied
    assert launch(4, resume_and_train, folder) == [(2, seen[2], seen[4])] * 4


@pytest.mark.parametrize("count, mesh_shape", [(3, None), (1, None), (4, (2, 2))])
def test_other_worlds_resume_the_same_whole_tensors(copied, count, mesh_shape):
    folder, seen = copied
    results = launch(count, resume_and_train, folder, mesh_shape)
    assert [result[:2] for result in results] == [(2, seen[2])] * count
    state = build(3)
    assert libckpt.Run(folder).resume(state).ranks == count
    assert values(state) == results[0][2]
    if mesh_shape:  # The second pair of ranks only replicates the first.
        sizes = [file.stat().st_size for file in folder.glob("checkpoint-4/model.rank-0000[23].*")]
        assert sum(sizes) <= 2 * 4096


def test_an_unsharded_job_and_a_sharded_one_resume_each_other(copied):
    folder, seen = copied
    step, resumed, trained = resume_and_train(folder)
    assert (step, resumed) == (2, seen[2])
    assert (folder / "checkpoint-4/model.safetensors").exists()
    assert [result[:2] for result in launch(3, only_resume, folder)] == [(4, trained)] * 3


def only_resume(folder):
    state = build(4)
    return libckpt.Run(folder).resume(state).step, values(state)


def test_damage_to_one_ranks_file_sends_every_rank_to_the_older_step(copied):
    folder, seen = copied
    file = folder / "checkpoint-2/optimizer.rank-00002.safetensors"
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)
    with pytest.raises(libckpt.Error, match="rank-00002"):
        libckpt.verify(folder)
    assert launch(4, only_resume, folder) == [(1, seen[1])] * 4


class Fatal(Staged):
    """A transfer that kills its process when the writer comes for the bytes."""

    def source(self, offset, buffer):
        os.kill(os.getpid(), signal.SIGKILL)


def die_while_writing(folder, victim):
    state, run = build(5), libckpt.Run(folder, keep_last=1)
    run.resume(state)
    # A conjugate view is read through a callback, while the rank's files are being written.
    state["own"] = {"last": torch.ones(4, dtype=torch.complex64).conj()}
    if run.rank == victim:
        libckpt._arrays.torch.Staged = Fatal
    with pytest.raises(OSError, match="cannot be reached"):
        libckpt.Run(folder, keep_last=1, per_rank=["own"]).save(3, state)


@pytest.mark.parametrize("victim", [0, 2])
def test_killing_a_rank_in_a_save_loses_nothing(copied, victim):
    folder, seen = copied
    outcomes = launch(4, die_while_writing, folder, victim)
    assert outcomes == [KILLED if rank == victim else None for rank in range(4)]
    assert [each.step for each in libckpt.Run(folder).checkpoints()] == [1, 2]
    assert libckpt.verify(folder)
    assert resume_and_train(folder)[:2] == (2, seen[2])
    assert not list(folder.glob(".ckpt/**/*.safetensors"))


def test_the_export_loads_with_from_pretrained(original, tmp_path):
    folder, seen = original
    release = libckpt.Run(folder).export(tmp_path / "release")
    assert json.loads((release / "config.json").read_text())["architectures"] == ["GPT2LMHeadModel"]
    model, report = AutoModelForCausalLM.from_pretrained(release, output_loading_info=True)
    assert not any(report.values())
    loaded = {name: each.numpy().tobytes() for name, each in model.state_dict().items()}
    assert loaded == weights(seen[2])


def restore_in_every_way(folder, pretrained, scratch):
    results = []
    for source in (folder / "checkpoint-1", pretrained):
        state = build(6)
        assert not libckpt.restore(state["model"], source).missing
        results.append(values(state))
    state = build(7)
    found = libckpt.Run(scratch / "new").resume(state, fallback=[scratch / "absent", pretrained])
    assert found.path == pretrained
    with pytest.raises(libckpt.Error, match="weight.*DTensor.*Run"):
        save_file(state["model"].state_dict(), scratch / "part.safetensors")
    return [*results, values(state)]


def test_a_sharded_model_restores_from_shards_and_from_a_pretrained_folder(original, tmp_path):
    folder, seen = original
    donor = build(8)
    donor["model"].save_pretrained(tmp_path / "donor")  # Without the tied head.
    expected = [weights(seen[1]), values(donor), values(donor)]
    assert launch(4, restore_in_every_way, folder, tmp_path / "donor", tmp_path) == [expected] * 4
    assert not (tmp_path / "part.safetensors").exists()


def restore_one_row(file, staged):
    """Rank 1 holds nothing of the tied `wte` and `head`, nor of `other`, which has their shape."""
    if staged:  # As on an accelerator.
        torch.Tensor.is_cpu = False
    model = torch.nn.Sequential()
    for name in ("wte", "head", "other"):
        model.add_module(name, torch.nn.Linear(4, 1, bias=False))
    model.head.weight = model.wte.weight
    fully_shard(model, mesh=init_device_mesh("cpu", (2,)))
    assert model.head.weight.to_local().numel() == (0 if dist.get_rank() else 4)
    assert not libckpt.restore(model, file).missing
    return [weight.full_tensor().sum().item() for weight in model.state_dict().values()]


@pytest.mark.parametrize("staged", [False, True])
def test_a_rank_that_holds_none_of_some_tensors_knows_which_are_tied(tmp_path, staged):
    file = tmp_path / "model.safetensors"
    save_file({"wte.weight": torch.ones(1, 4), "other.weight": torch.zeros(1, 4)}, file)
    assert launch(2, restore_one_row, file, staged) == [[4, 4, 0]] * 2


def save_behind_the_training(folder):
    state, seen = build(9), {}
    run = libckpt.Run(folder)
    for step, copy in enumerate([True, False, False], 1):
        train(state, 1)
        seen[step] = values(state)
        run.save(step, state, wait=False, copy=copy)
        assert len(state["optimizer"]._optimizer_step_pre_hooks) == (not copy)
    train(state, 1)
    volatile = libckpt._run.borrowing.BorrowPlan(state).volatile_in("model", state["model"])
    assert not any(
        volatile(libckpt._arrays.torch.view(p, False)) for p in state["model"].parameters()
    )
    run.close()
    return seen


def test_background_saves_hold_the_values_of_their_step(tmp_path):
    for step, expected in launch(2, save_behind_the_training, tmp_path)[0].items():
        state = build(10)
        assert "config.json" in libckpt.Run(tmp_path).resume(state, step).files
        assert values(state) == expected


def offloaded(whole, mesh):
    """As CPUOffloadPolicy makes a parameter; fully_shard() itself refuses the lazy device."""
    rows = whole[2 * dist.get_rank() :][:2]
    on_meta = DTensor.from_local(
        rows.to("meta"), mesh, [Shard(0)], shape=whole.shape, stride=whole.stride()
    )
    return DTensor(rows, on_meta._spec, requires_grad=False)


def resume_offloaded(folder):
    torch._lazy.ts_backend.init()
    mesh = DeviceMesh.from_group(dist.group.WORLD, "lazy")
    parameter = torch.nn.Parameter(offloaded(torch.zeros(4, 2), mesh))
    optimizer = torch.optim.SGD([parameter], momentum=0.9)
    libckpt.Run(folder).resume({"optimizer": optimizer})
    assert not torch._lazy.metrics.counter_value("CreateLtcTensor")
    state = optimizer.state[parameter]
    assert all(each.device_mesh == mesh and each.is_cpu for each in state.values())
    return {key: (each.shape, each.placements, local(each).tolist()) for key, each in state.items()}


def test_offloaded_state_is_resumed_without_a_tensor_on_the_meshs_device(tmp_path):
    parameter = torch.nn.Parameter(torch.zeros(4, 2))
    optimizer = torch.optim.SGD([parameter], momentum=0.9)
    whole = torch.arange(8.0).view(4, 2)
    optimizer.state[parameter] = {"momentum_buffer": whole, "factor": torch.ones(2)}
    libckpt.Run(tmp_path).save(1, {"optimizer": optimizer})
    assert launch(3, resume_offloaded, tmp_path) == [
        {"momentum_buffer": ((4, 2), (Shard(0),), rows), "factor": ((2,), (Replicate(),), [1, 1])}
        for rows in ([[0, 1], [2, 3]], [[4, 5], [6, 7]], [])
    ]
