"""libckpt.restore into torch and Paddle modules, however they are wrapped or hooked."""

import libckpt
import libckpt.paddle
import paddle
import pytest
import torch
from libckpt.torch import load_file, load_model, save_file, save_model
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper


@pytest.fixture
def path(tmp_path):
    return tmp_path / "model.safetensors"


@pytest.fixture
def process_group(tmp_path):
    store = torch.distributed.FileStore(str(tmp_path / "store"), 1)
    torch.distributed.init_process_group("gloo", store=store, rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def network(seed, wrap=lambda module: module):
    """Has a child that is really called "module", and one that is used twice."""
    torch.manual_seed(seed)
    twice = wrap(nn.ModuleDict({"module": wrap(nn.Linear(2, 3))}))
    return wrap(nn.ModuleDict({"module": twice, "again": twice, "norm": nn.BatchNorm1d(3)}))


def assert_same_values(model, other):
    values = [list(module.state_dict().values()) for module in (model, other)]
    torch.testing.assert_close(*values, rtol=0, atol=0)


def test_module_is_filled_without_a_copy(path):
    save_model(network(0), path)
    model = network(1)
    addresses = [parameter.data_ptr() for parameter in model.parameters()]
    with torch.profiler.profile(profile_memory=True) as profile:
        libckpt.restore(model, path)
    assert_same_values(model, network(0))
    assert [parameter.data_ptr() for parameter in model.parameters()] == addresses
    assert not any(event.cpu_memory_usage > 0 for event in profile.events())


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize(
    "wrap",
    [
        torch.compile,
        nn.DataParallel,
        nn.parallel.DistributedDataParallel,
        lambda module: torch.compile(nn.DataParallel(module)),
        lambda module: checkpoint_wrapper(torch.compile(module)),
    ],
)
def test_wrappers_never_reach_a_file(path, wrap):
    save_model(network(0), path)
    plain = path.read_bytes()
    save_model(network(0, wrap), path)
    assert path.read_bytes() == plain
    assert "again.module.weight" in load_file(path)
    for load in (libckpt.restore, load_model):
        model = network(1, wrap)
        load(model, path)
        assert_same_values(model, network(0))


def test_entries_that_are_copies_reach_the_parameters(path):
    def copy_out(module, state, prefix, metadata):
        state.update({name: value.clone() for name, value in state.items()})

    save_file(network(0).state_dict(), path)
    model = network(1)
    model.register_state_dict_post_hook(copy_out)
    libckpt.restore(model, path)
    assert_same_values(model, network(0))


def test_load_hooks_see_the_new_values(path):
    model, seen = nn.Linear(1, 1, bias=False), []
    model.register_load_state_dict_post_hook(lambda module, _: seen.append(module.weight.item()))
    save_file({"weight": torch.tensor([[7.0]])}, path)
    libckpt.restore(model, path)
    assert seen == [7.0]


def test_entry_that_the_module_cannot_load_is_an_error(path):
    def rename(module, state, prefix, metadata):
        state["kernel"] = state.pop("weight").clone()

    model = nn.Linear(2, 2)
    model.register_state_dict_post_hook(rename)
    save_model(model, path)
    with pytest.raises(libckpt.Error, match="kernel"):
        libckpt.restore(model, path)


def test_lazy_parameters_take_the_saved_shape(path):
    saved, model = nn.Linear(5, 3), nn.LazyLinear(3)
    save_model(saved, path)
    assert libckpt.restore(model, path).loaded == ["weight", "bias"]
    assert_same_values(model, saved)


def test_rules_reach_lazy_parameters(path):
    saved = nn.ModuleDict({"old": nn.Linear(5, 3), "head": nn.Linear(3, 1)}).double()
    save_model(saved, path)
    model = nn.ModuleDict({"new": nn.LazyLinear(3), "head": nn.LazyLinear(2)})
    report = libckpt.restore(model, path, rename={"old": "new"}, skip="head")
    assert report.loaded == report.cast == ["new.weight", "new.bias"]
    assert_same_values(model["new"], saved["old"].float())
    assert model["head"].has_uninitialized_params()


class WithExtra(nn.Module):
    def __init__(self, extra, seed):
        super().__init__()
        self.inner, self.extra = network(seed), extra

    def get_extra_state(self):
        return self.extra

    def set_extra_state(self, state):
        self.extra = state


@pytest.mark.parametrize("load", [libckpt.restore, load_model])
@pytest.mark.parametrize("extra", [{"calls": 3, "scales": [torch.ones(2)]}, torch.ones(5)])
def test_extra_state_is_restored(path, load, extra):
    save_model(WithExtra(extra, 0), path)
    model = WithExtra(torch.zeros(1), 1)
    load(model, path)
    torch.testing.assert_close(model.extra, extra)
    assert_same_values(model.inner, network(0))


@pytest.mark.parametrize("extra", [7, {"scales": [torch.ones(2)]}])
def test_rules_reach_extra_state(path, extra):
    save_model(nn.ModuleDict({"a": WithExtra(extra, 0), "b": WithExtra(extra, 0)}), path)
    model = nn.ModuleDict({"c": WithExtra(1, 1), "b": WithExtra(1, 1)})
    report = libckpt.restore(model, path, rename={"a": "c"}, skip="b._extra_state")
    assert "c._extra_state" in report.loaded and "b._extra_state" in report.skipped
    torch.testing.assert_close((model["c"].extra, model["b"].extra), (extra, 1))
    assert_same_values(model["c"].inner, network(0))


def test_strict_mismatch_leaves_a_module_with_extra_state_alone(path):
    save_file({**WithExtra(1, 0).state_dict(), "more": torch.ones(1)}, path)
    model = WithExtra(2, 1)
    with pytest.raises(libckpt.Error, match="more"):
        libckpt.restore(model, path)
    assert_same_values(model.inner, network(1))
    assert libckpt.restore(model, path, strict=False).unexpected == ["more"]
    assert model.extra == 1


@pytest.mark.parametrize("hook", [None, lambda state: {k: v.clone() for k, v in state.items()}])
def test_paddle_layer_is_filled(path, hook):
    saved, layer = (
        paddle.nn.Sequential(paddle.nn.Linear(2, 3), paddle.nn.BatchNorm1D(3)) for _ in range(2)
    )
    if hook:
        layer.register_state_dict_hook(hook)
    libckpt.paddle.save_file(saved.state_dict(), path)
    libckpt.restore(layer, path)
    assert [p.tolist() for p in layer.parameters()] == [p.tolist() for p in saved.parameters()]
