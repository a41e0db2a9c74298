"""Each parameter gets its own state back, in whatever order the optimizer now lists them."""

import uuid
from collections import OrderedDict
from copy import deepcopy

import libckpt
import pytest
import torch
import torch.distributed.checkpoint as dcp
from accelerate import Accelerator
from diffusers.training_utils import EMAModel
from libckpt import Run
from libckpt.dcp import StorageReader, StorageWriter
from optimizer_support import Net, Plain, assert_refused, assert_same_weights, save, train, warnings
from ranks import launch
from torch import nn
from torch.distributed.algorithms._checkpoint.checkpoint_wrapper import checkpoint_wrapper
from torch.distributed.checkpoint.state_dict import get_state_dict, set_state_dict
from torch.distributed.device_mesh import init_device_mesh
from torch.distributed.fsdp import fully_shard
from torch.distributed.optim import ZeroRedundancyOptimizer
from torch.distributed.tensor import Shard
from torch.optim import LBFGS, Adam, lr_scheduler


def plain(model):
    return {"model": model, "optimizer": Adam(model.parameters(), 0.1)}


def advance(state):
    train(state["model"], *(each for each in state.values() if hasattr(each, "step")))
    return state


def assert_goes_on_alike(folder, first, second, release="1.1"):
    save(folder, advance(first), release)
    Run(folder).resume(second)
    assert_same_weights(advance(first)["model"], advance(second)["model"])


def frozen(model):
    model.a.requires_grad_(False)
    return plain(model)


def named(model):
    return {"model": model, "optimizer": Adam(model.named_parameters(), 0.1)}


def scripted(model):
    return plain(torch.jit.script(nn.Sequential(OrderedDict(model.named_children()))))


def accelerated(model):
    optimizer = Adam(model.parameters(), 0.1)
    items = Accelerator(cpu=True).prepare(model, optimizer, lr_scheduler.StepLR(optimizer, 1))
    return dict(zip(("model", "optimizer", "scheduler"), items, strict=True))


class Both:
    """Two optimizers of the same form in one item."""

    def __init__(self, model):
        kinds = "weight", "bias"
        self.inner = [Adam([p for n, p in model.named_parameters() if k in n], 0.1) for k in kinds]

    def step(self):
        for each in self.inner:
            each.step()

    def state_dict(self):
        return {"inner": [{**each.state_dict(), "note": 1} for each in self.inner]}

    def load_state_dict(self, state):
        for each, its in zip(self.inner, state["inner"], strict=True):
            each.load_state_dict(its)


@pytest.mark.parametrize("tied", [False, True])
@pytest.mark.parametrize(
    "build",
    [plain, frozen, named, accelerated, lambda model: {"model": model, "optimizer": Both(model)}],
)
def test_layers_in_another_order_get_their_own_moments(tmp_path, caplog, build, tied):
    assert_goes_on_alike(tmp_path, build(Net("abc", tied)), build(Net("cab", tied)))
    assert not warnings(caplog)


class Trainer:
    """It holds the model too, hands out copies, and has a value that is new at each start."""

    def __init__(self, model):
        self.model, self.optimizer, self.asked = model, Adam(model.parameters(), 0.1), 0
        self.id = uuid.uuid4().hex

    def state_dict(self):
        self.asked += 1
        return deepcopy({key: vars(self)[key].state_dict() for key in ("model", "optimizer")}) | {
            "id": self.id
        }

    def load_state_dict(self, state):
        self.model.load_state_dict(state["model"])
        self.optimizer.load_state_dict(state["optimizer"])


def test_an_object_that_holds_both_model_and_optimizer_is_matched(tmp_path, caplog):
    first, second = Trainer(Net("abc")), Trainer(Net("cab"))
    assert Run(tmp_path).resume({"all": first}) is None and not first.asked
    train(first.model, first.optimizer)
    Run(tmp_path).save(1, {"all": first})
    assert first.asked == 1
    Run(tmp_path).resume({"all": second})
    for each in first, second:
        train(each.model, each.optimizer)
    assert_same_weights(first.model, second.model)
    assert not warnings(caplog)


def test_a_scripted_module_has_names_too(tmp_path):
    first, second = advance(scripted(Net("abc"))), scripted(Net("cba"))
    save(tmp_path, first)
    Run(tmp_path).resume(second)
    moments = (each["optimizer"].state[each["model"].a.weight] for each in (first, second))
    torch.testing.assert_close(*moments, rtol=0, atol=0)


@pytest.mark.parametrize("wrap", [nn.DataParallel, torch.compile, checkpoint_wrapper])
def test_wrappers_are_no_part_of_a_name(tmp_path, wrap):
    first, model = advance(plain(Net("abc"))), Net("bca")
    save(tmp_path, first)
    layer, model.a = model.a, wrap(model.a)
    second = plain(wrap(model))
    Run(tmp_path).resume(second)
    moments = (
        second["optimizer"].state[layer.weight],
        first["optimizer"].state[first["model"].a.weight],
    )
    torch.testing.assert_close(*moments, rtol=0, atol=0)


@pytest.mark.parametrize("release", ["1.0", "1.1"])
def test_an_optimizers_own_names_serve_without_a_model(tmp_path, release):
    first, model = advance(named(Net("abc"))), Net("cba")
    save(tmp_path, {"optimizer": first["optimizer"]}, release)
    model.load_state_dict(first["model"].state_dict())
    optimizer = Adam(nn.DataParallel(model).named_parameters())
    Run(tmp_path).resume({"optimizer": optimizer})
    assert optimizer.param_groups[0]["param_names"][0] == "module.c.weight"
    train(model, optimizer)
    assert_same_weights(advance(first)["model"], model)
    with pytest.raises(
        ValueError, match='has parameter "d.weight", but was saved with .*"c.weight"'
    ):
        Run(tmp_path).resume({"optimizer": Adam(Net("abd").named_parameters())})


def test_a_parameter_that_is_listed_twice_keeps_its_moments(tmp_path):
    def build(model):
        listed = [each for _, each in model.named_parameters(remove_duplicate=False)]
        with pytest.warns(UserWarning, match="duplicate"):
            return {"model": model, "optimizer": Adam(listed, 0.1)}

    assert_goes_on_alike(tmp_path, build(Net("abc", True)), build(Net("bca", True)))


def stepped(optimizer, gradients):
    for parameter, value in gradients:
        parameter.grad = torch.full_like(parameter, value)
    optimizer.step()
    return optimizer


def first_moments(optimizer, parameters):
    return [round(10 * optimizer.state[each]["exp_avg"].mean().item()) for each in parameters]


def test_two_models_a_dict_and_loose_parameters_share_an_optimizer(tmp_path):
    def build(order):
        left, right = nn.Linear(2, 2, False), nn.Linear(2, 2, False)
        u, v, x, y = (nn.Parameter(torch.zeros(2, 2)) for _ in range(4))
        parameters = [left.weight, right.weight, u, v, x, y]
        optimizer = Adam([parameters[index] for index in order])
        state = {"left": left, "right": right, "more": {"u": u, "v": [v]}, "optimizer": optimizer}
        return state, parameters

    (first, old), (second, new) = build(range(6)), build([4, 3, 2, 5, 1, 0])
    stepped(first["optimizer"], zip(old, range(6), strict=True))
    save(tmp_path, first)
    Run(tmp_path).resume(second)
    assert first_moments(second["optimizer"], new) == list(range(6))


def test_optimizers_that_have_changed_places_are_refused(tmp_path):
    model, critic = Net(), Net()
    own, other = Adam(model.parameters()), Adam(critic.parameters())
    train(model, own)
    save(tmp_path, {"model": model, "critic": critic, "a": own, "b": other})
    train(model, own)
    state = {"model": model, "critic": critic, "a": other, "b": own}
    assert_refused(tmp_path, state, '"a.weight" of "critic", but was saved with .* of "model"')


@pytest.mark.parametrize(
    "layers, message",
    [
        ("ac", 'has parameter "c.weight" of "model", but was saved with parameter "b.weight"'),
        ("a", '"b.bias" of "model" is missing'),
        ("cab", '"c.bias" of "model" is new'),
    ],
)
def test_other_parameters_are_refused(tmp_path, layers, message):
    save(tmp_path, advance(grouped(Net(), {"ab": 0.1})))
    assert_refused(tmp_path, grouped(Net(), {layers: 0.1}), message)


def grouped(model, rates, schedule=None):
    groups = [
        {"params": [p for name in names for p in model._modules[name].parameters()], "lr": rate}
        for names, rate in rates.items()
    ]
    state = {"model": model, "optimizer": Adam(groups)}
    return {"scheduler": schedule(state["optimizer"])} | state if schedule else state


def sequential(optimizer):
    inner = lr_scheduler.LinearLR(optimizer), lr_scheduler.CosineAnnealingWarmRestarts(optimizer, 5)
    return lr_scheduler.SequentialLR(optimizer, list(inner), [1])


@pytest.mark.filterwarnings("ignore:Detected call of")
@pytest.mark.parametrize(
    "schedule", [None, sequential, lambda each: lr_scheduler.LambdaLR(each, lambda n: 0.9**n)]
)
@pytest.mark.parametrize(
    "before, after",
    [
        ({"a": 0.1, "bc": 0.2}, {"cb": 0.2, "a": 0.1}),
        ({"a": 0.1, "bc": 0.2}, {"c": 0.2, "a": 0.1, "b": 0.2}),
        ({"b": 0.2, "a": 0.1, "c": 0.2}, {"a": 0.1, "cb": 0.2}),
        ({"": 0.1, "abc": 0.2}, {"abc": 0.2, "": 0.1}),
    ],
)
def test_groups_may_move_split_and_merge(tmp_path, caplog, before, after, schedule):
    assert_goes_on_alike(
        tmp_path, grouped(Net(), before, schedule), grouped(Net(), after, schedule)
    )
    assert not warnings(caplog)


def test_a_parameter_cannot_join_a_group_with_other_options(tmp_path):
    save(tmp_path, advance(grouped(Net(), {"a": 0.1, "bc": 0.2})))
    message = '"a.weight" .* and .*"b.weight" .* different options'
    assert_refused(tmp_path, grouped(Net(), {"ab": 0.1, "c": 0.2}), message)


def test_a_scheduler_with_lists_of_its_own_refuses_other_groups(tmp_path):
    class OwnScheduler:
        def __init__(self, optimizer):
            self.optimizer, self.peaks = optimizer, [each["lr"] for each in optimizer.param_groups]

        def state_dict(self):
            return {"peaks": self.peaks}

        def load_state_dict(self, state):
            self.peaks = state["peaks"]

    save(tmp_path, advance(grouped(Net(), {"a": 0.1, "bc": 0.2}, OwnScheduler)))
    assert_refused(tmp_path, grouped(Net(), {"bc": 0.2, "a": 0.1}, OwnScheduler), '"peaks"')
    assert Run(tmp_path).resume(grouped(Net(), {"a": 0.1, "cb": 0.2}, OwnScheduler))


def test_lbfgs_resumes_only_in_its_own_order(tmp_path):
    def build(order):
        model = Net(order)
        return {"model": model, "optimizer": LBFGS(model.parameters(), max_iter=3)}

    def step(state):
        def closure():
            train(state["model"], steps=1)
            return state["model"](torch.eye(4)).square().sum().detach()

        state["optimizer"].step(closure)
        return state

    first, second = step(build("abc")), build("abc")
    save(tmp_path, first)
    assert_refused(tmp_path, build("bac"), "one history")
    Run(tmp_path).resume(second)
    assert_same_weights(step(first)["model"], step(second)["model"])


def test_a_wrapper_with_tensors_by_position_resumes_only_in_its_own_order(tmp_path):
    class Lookahead(Both):
        def state_dict(self):
            return super().state_dict() | {"slow": {0: torch.ones(4, 4), 1: torch.ones(4, 4)}}

    def build(model):
        return {"model": model, "optimizer": Lookahead(model)}

    assert_goes_on_alike(tmp_path, build(Net()), build(Net()))
    assert_refused(tmp_path, build(Net("cba")), "by position")


def test_a_checkpoint_without_names_goes_by_position_and_shape(tmp_path, caplog):
    assert_goes_on_alike(tmp_path, plain(Net()), plain(Net()), "1.0")
    assert not warnings(caplog)
    model = Net()
    state = {"model": model, "optimizer": Adam(list(model.parameters())[::-1])}
    assert_refused(tmp_path, state, r'"c.bias" of "model" is \[4\], but the exp_avg .* \[4, 4\]')


def test_the_stored_tree_is_still_the_state_dict(tmp_path):
    state = advance(plain(Net()))
    stored, live = save(tmp_path, state).load("optimizer"), state["optimizer"].state_dict()
    assert stored.keys() == live.keys() and stored["param_groups"] == live["param_groups"]


def damage(file):
    data = bytearray(file.read_bytes())
    data[-1] ^= 1
    file.write_bytes(data)


@pytest.mark.parametrize("harm", [damage, lambda file: file.write_bytes(b"")])
def test_the_checkpoint_behind_a_damaged_one_goes_by_its_own_names(tmp_path, caplog, harm):
    first, second = advance(plain(Net("abc"))), plain(Net("bca"))
    save(tmp_path, first)
    harm(save(tmp_path, advance(plain(Net("cba"))), step=2).path / "optimizer.safetensors")
    assert Run(tmp_path).resume(second).step == 1
    assert len(warnings(caplog)) == 1
    assert_same_weights(advance(first)["model"], advance(second)["model"])


def test_the_state_dict_of_an_optimizer_inside_a_dict_is_pointed_out(tmp_path, caplog):
    optimizer = Adam(Net().parameters())
    Run(tmp_path).resume({"all": {"main": [optimizer.state_dict()]}})
    (message,) = warnings(caplog)
    assert message.startswith('state["all"]["main"][0] is a state_dict(), so the optimizer itself')


def trainable(model):
    model.a.bias.requires_grad_(False)
    return [each for each in model.parameters() if each.requires_grad]


@pytest.mark.parametrize(
    "average",
    [
        lambda model: EMAModel(model.parameters()),
        lambda model: EMAModel(trainable(model)),
        lambda model: {"shadow": [each.detach().clone() for each in model.parameters()]},
    ],
)
def test_an_average_by_position_resumes_only_in_its_own_order(tmp_path, average):
    def build(model):
        return plain(model) | {"ema": average(model)}

    first = build(Net("abc"))
    train(first["model"], first["optimizer"])
    save(tmp_path, first)
    assert_refused(tmp_path, build(Net("bac")), '"ema".* now has "b.weight" before "a.weight"')
    assert Run(tmp_path).resume(build(Net("abc")))


def test_an_average_without_names_is_checked_by_its_shapes(tmp_path):
    def build(order):
        model = nn.ParameterDict([(name, torch.randn(ord(name))) for name in order])
        return {"model": model, "ema": EMAModel(model.parameters())}

    save(tmp_path, build("ab"), "1.0")
    assert_refused(tmp_path, build("ba"), "another order")
    assert Run(tmp_path).resume(build("ab"))


def test_dcp_goes_by_the_names_of_get_state_dict(tmp_path):
    def state_dicts(state):
        return dict(zip(state, get_state_dict(*state.values()), strict=True))

    first, second = advance(plain(Net("abc"))), plain(Net("cba"))
    dcp.save(state_dicts(first), storage_writer=StorageWriter(Run(tmp_path), 1), no_dist=True)
    loaded = state_dicts(second)
    dcp.load(loaded, storage_reader=StorageReader(Run(tmp_path)), no_dist=True)
    set_state_dict(
        *second.values(), model_state_dict=loaded["model"], optim_state_dict=loaded["optimizer"]
    )
    assert_same_weights(advance(first)["model"], advance(second)["model"])


def sharded(order, kind=Adam):
    """The weight of b is split by columns, and the others by rows."""
    model = Net(order)
    columns = model.b.weight
    fully_shard(
        model,
        mesh=init_device_mesh("cpu", (2,)),
        shard_placement_fn=lambda each: Shard(1 if each is columns else 0),
    )
    return {"model": model, "optimizer": kind(model.parameters(), 0.1)}


def whole(state):
    return {name: each.full_tensor().tolist() for name, each in state["model"].state_dict().items()}


def resume_shards_in_another_order(folder):
    first, second = advance(sharded("abc")), sharded("bca")
    with torch.no_grad():  # An evaluation leaves the whole parameters in the module.
        first["model"](torch.eye(4))
    save(folder, first)
    other = sharded("abc", torch.optim.SGD)
    before = whole(other)
    with pytest.raises(ValueError, match="saved by Adam"):
        Run(folder).resume(other)
    assert whole(other) == before
    Run(folder).resume(second)
    assert whole(advance(first)) == whole(advance(second))
    newer = save(folder, second, step=2)
    if torch.distributed.get_rank() == 0:
        damage(newer.path / "optimizer.rank-00001.safetensors")
    torch.distributed.barrier()
    with pytest.raises(ValueError, match="resume with step=1"):
        Run(folder).resume(sharded("bca"))
    return Run(folder).resume(sharded("bca"), step=1).step


def test_sharded_moments_follow_their_parameters(tmp_path):
    assert launch(2, resume_shards_in_another_order, tmp_path) == [1, 1]


def resume_own_layers(folder):
    def build(order):
        return plain(Net(order if torch.distributed.get_rank() else "xy"))

    first, second = advance(build("abc")), build("cab")
    run = libckpt.Run(folder, per_rank=list(first))
    run.save(1, first)
    run.resume(second)
    assert_same_weights(advance(first)["model"], advance(second)["model"])


def test_each_stage_of_a_pipeline_has_its_own_names(tmp_path):
    assert launch(2, resume_own_layers, tmp_path) == [None, None]


def resume_zero(folder):
    def build(model):
        optimizer = ZeroRedundancyOptimizer(model.parameters(), Adam, lr=0.1)
        return {"model": model, "optimizer": optimizer}

    first, second = advance(build(Net("abc"))), build(Net("cab"))
    for rank in range(2):
        first["optimizer"].consolidate_state_dict(rank)
        if rank == torch.distributed.get_rank() == 0:
            libckpt.Run(folder, group=False).save(1, first)
    Run(folder).resume(second)
    assert_same_weights(advance(first)["model"], advance(second)["model"])


def test_an_optimizer_without_a_state_dict_yet_is_matched_too(tmp_path):
    assert launch(2, resume_zero, tmp_path) == [None, None]


def averaged(order, listed=None):
    """One list for two modules. It follows the order of the model, unless `listed` has one."""
    model, head = Net(order), nn.Linear(2, 2)
    layers = [head, *(model._modules[name] for name in listed or order)]
    return {"model": model, "head": head, "ema": EMAModel(nn.ModuleList(layers).parameters())}


def test_an_average_of_two_modules_resumes_only_in_its_own_order(tmp_path):
    save(tmp_path, averaged("abc"))
    assert_refused(tmp_path, averaged("cba"), r'now has "c.weight" before "a.weight".* load\(\)')


def resume_fixed_list(folder):
    first, second = averaged("abc"), averaged("cba", "abc")
    for each in (*first["ema"].shadow_params, *first["model"].parameters()):
        each.data += 1
    save(folder, first)
    Run(folder).resume(second)
    torch.testing.assert_close(second["ema"].shadow_params, first["ema"].shadow_params)


def test_an_average_in_an_order_of_its_own_resumes(tmp_path):
    resume_fixed_list(tmp_path / "alone")
    assert launch(2, resume_fixed_list, tmp_path / "ranks") == [None, None]


def test_an_average_that_does_not_show_its_order_can_be_loaded_by_hand(tmp_path):
    first, second = averaged("abc"), averaged("cba", "abc")
    save(tmp_path, first)
    for each in second["ema"].shadow_params:
        each.zero_()
    assert_refused(tmp_path, second, "leave it out of the resume")
    ema = second.pop("ema")
    ema.load_state_dict(Run(tmp_path).resume(second).load("ema"))
    torch.testing.assert_close(ema.shadow_params, first["ema"].shadow_params)


class Floors(lr_scheduler.StepLR):
    def __init__(self, optimizer):
        self.floors = {index: each["lr"] / 2 for index, each in enumerate(optimizer.param_groups)}
        super().__init__(optimizer, 1)


@pytest.mark.parametrize(
    "schedule, place",
    [
        (Floors, '["floors"]'),
        (lambda _: Plain({"base": [0.1, 0.2]}), '["base"]'),
        (lambda _: {"rates": [0.1, 0.2], "more": [0.3, 0.4]}, '["rates"]'),
        (lambda _: {"losses": [0.1, 0.2, 0.3], "place": [1, 2]}, None),
    ],
)
def test_values_that_may_go_by_group_warn_when_the_groups_move(tmp_path, caplog, schedule, place):
    save(tmp_path, grouped(Net(), {"a": 0.1, "bc": 0.2}, schedule) | {"rng": libckpt.rng})
    Run(tmp_path).resume(grouped(Net(), {"a": 0.1, "cb": 0.2}, schedule))
    assert not warnings(caplog)
    Run(tmp_path).resume(grouped(Net(), {"bc": 0.2, "a": 0.1}, schedule) | {"rng": libckpt.rng})
    assert len(warnings(caplog)) == bool(place)
    assert all(f'state["scheduler"]{place} may have' in each for each in warnings(caplog))


def test_a_group_that_training_added_is_to_be_added_first(tmp_path):
    save(tmp_path, advance(grouped(Net(), {"a": 0.1, "b": 0.2})))
    assert_refused(tmp_path, grouped(Net(), {"a": 0.1}), "add_param_group.* before the resume")


def test_a_model_that_the_run_resumed_earlier_gives_the_names(tmp_path):
    first, second, run = advance(plain(Net("abc"))), plain(Net("cba")), Run(tmp_path)
    save(tmp_path, first)
    for name, item in second.items():
        run.resume({name: item})
    assert_same_weights(advance(first)["model"], advance(second)["model"])
    assert run.resume({"optimizer": Adam(Net().parameters())})  # That of another model.


@pytest.mark.parametrize("used", [False, True])
@pytest.mark.parametrize("kind", ["AdamW", "SGD", "Adagrad"])
def test_a_fused_step_finds_its_moments_in_the_parameters_layout(tmp_path, kind, used):
    def build():
        model = nn.Conv2d(3, 4, 3).to(memory_format=torch.channels_last)
        more = {"momentum": 0.9} if kind == "SGD" else {}
        optimizer = getattr(torch.optim, kind)(model.parameters(), 0.1, fused=True, **more)
        return {"model": model, "optimizer": optimizer}

    def step(state, seed):
        torch.manual_seed(seed)
        state["model"](torch.randn(2, 3, 5, 5)).square().mean().backward()
        state["optimizer"].step()
        state["optimizer"].zero_grad()

    first, second = build(), build()
    step(first, 1)
    if used:
        step(second, 9)
    Run(tmp_path).save(1, first)
    Run(tmp_path).resume(second)
    for state in (first, second):
        step(state, 2)
    assert_same_weights(first["model"], second["model"])
