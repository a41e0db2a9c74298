"""trainable(): what it stores of a torch module, and what a resume then demands of the base."""

import json
import zlib

import libckpt
import libckpt.torch
import numpy as np
import paddle
import pytest
import torch
from libckpt import Run, trainable
from libckpt._arrays.staged import Staged
from libckpt._state.trainable import history, marks
from torch import nn

HEAD = {"head.weight", "head.bias"}
BUFFERS = {"norm.running_mean", "norm.running_var", "norm.num_batches_tracked"}


class Net(nn.Module):
    """The same base for each `base`, and a head that differs at each start."""

    def __init__(self, base=0, start=0, width=8):
        super().__init__()
        torch.manual_seed(base)
        self.first, self.second = nn.Linear(8, 24), nn.Linear(24, width)
        self.norm = nn.BatchNorm1d(width)
        self.requires_grad_(False)
        torch.manual_seed(100 + start)
        self.head = nn.Linear(width, 2)

    def forward(self, x):
        return self.head(self.norm(self.second(self.first(x))))


def train(model, optimizer=None):
    optimizer = optimizer or torch.optim.SGD(model.parameters(), lr=0.1)
    model(torch.arange(32.0).view(4, 8).sin()).square().mean().backward()
    optimizer.step()
    optimizer.zero_grad()


def values(model):
    return {name: each.cpu().tolist() for name, each in model.state_dict().items()}


def save(folder, model, step=1, **options):
    return Run(folder, durable=False, **options).save(step, {"model": trainable(model)})


def resume(folder, model):
    return Run(folder).resume({"model": trainable(model)})


def stored(checkpoint):
    return set(checkpoint.load("model"))


def record(checkpoint):
    with libckpt.safe_open(checkpoint.path / "model.safetensors", "pt") as file:
        return json.loads(file.metadata()["libckpt.frozen"])["tensors"]


def assert_resumes(folder, model):
    fresh = Net(start=1)
    assert resume(folder, fresh)
    assert values(fresh) == values(model)
    return fresh


def flip_last_byte(path):
    data = bytearray(path.read_bytes())
    data[-1] ^= 1
    path.write_bytes(data)


def test_it_stores_what_trains_and_the_checksums_of_the_rest(tmp_path, caplog):
    model = Net()
    train(model)
    saved = save(tmp_path, model)
    assert stored(saved) == HEAD | BUFFERS
    assert record(saved) == {
        name: ["F32", list(each.shape), f"{zlib.crc32(each.numpy()):08x}"]
        for name, each in model.named_parameters()
        if name not in HEAD
    }
    assert_resumes(tmp_path, model)
    assert not caplog.records


@pytest.mark.parametrize("how", ["waiting", "background", "borrowed", "compressed"])
def test_training_goes_on_bit_for_bit(tmp_path, caplog, how):
    def start(number, order):
        model = Net(start=number)
        optimizer = torch.optim.Adam(list(model.parameters())[::order])
        return model, {"model": trainable(model), "optimizer": optimizer}

    keywords = {"background": {"wait": False}, "borrowed": {"wait": False, "copy": False}}
    model, state = start(0, 1)
    with Run(tmp_path, keep_training=1, compress=how == "compressed") as run:
        assert run.resume(state) is None
        for step in 1, 2:
            train(model, state["optimizer"])
            run.save(step, state, **keywords.get(how, {}))
        train(model, state["optimizer"])
    assert [list(each.items) for each in Run(tmp_path).checkpoints()][0] == ["model"]
    fresh, state = start(1, -1)
    assert Run(tmp_path).resume(state).step == 2
    train(fresh, state["optimizer"])
    assert values(fresh) == values(model)
    assert not caplog.records


def without_a_bias():
    model = Net()
    model.second.bias = None
    return model


def with_another_layer():
    model = Net()
    model.extra = nn.Linear(1, 1).requires_grad_(False)
    return model


def with_head(head):
    model = Net()
    model.head = head
    return model


@pytest.mark.parametrize("wrap", [trainable, lambda model: model], ids=["trainable", "plain"])
@pytest.mark.parametrize(
    ("build", "message"),
    [
        (lambda: Net(base=1), r'"first.weight" has other values \(4 of the 6 .* same seed'),
        (lambda: Net().bfloat16(), '"first.weight" is BF16 here and was F32 .* the same dtype'),
        (lambda: Net(width=4), r'"second.weight" is \[4, 24\] here and was \[8, 24\]'),
        (without_a_bias, '"second.bias" is only in the checkpoint'),
        (with_another_layer, '"extra.weight" is only in the module'),
        (lambda: with_head(nn.Linear(8, 3)), r'"head.weight" is F32 \[2, 8\] in the checkpoint'),
        (lambda: with_head(nn.Linear(8, 2).double()), r"F64 \[2, 8\] in the module"),
        (lambda: with_head(nn.Linear(8, 2, bias=False)), '"head.bias" is only in the checkpoint'),
    ],
)
def test_another_model_is_a_mismatch_that_changes_nothing(tmp_path, build, message, wrap):
    for step in 1, 2:
        state = {"model": trainable(Net(start=step)), "data": {"seen": np.full(1, step)}}
        Run(tmp_path, durable=False).save(step, state)
    files, model = sorted(tmp_path.rglob("*")), build()
    before, data = values(model), {"seen": np.zeros(1, int)}
    with pytest.raises(ValueError, match=message) as raised:
        Run(tmp_path).resume({"data": data, "model": wrap(model)})
    assert raised.value.status == "mismatch"
    assert (values(model), data["seen"], sorted(tmp_path.rglob("*"))) == (before, 0, files)
    assert resume(tmp_path, Net()).step == 2


def test_the_base_may_be_put_right_after_a_mismatch(tmp_path):
    save(tmp_path, Net())
    model = Net(base=1)
    with pytest.raises(ValueError, match="another base"):
        resume(tmp_path, model)
    model.load_state_dict(Net().state_dict())
    assert resume(tmp_path, model)
    assert stored(save(tmp_path, model, 2)) == HEAD | BUFFERS


def test_what_was_trained_stays_stored_once_frozen_and_across_restarts(tmp_path):
    model = Net()
    save(tmp_path, model, 1)
    model.second.requires_grad_(True)  # Only between two saves.
    train(model)
    model.requires_grad_(False)
    expected = HEAD | BUFFERS | {"second.weight", "second.bias"}
    assert stored(save(tmp_path, model, 2)) == expected
    fresh = assert_resumes(tmp_path, model)
    assert stored(save(tmp_path, fresh, 3)) == expected
    assert_resumes(tmp_path, model)


def test_an_optimizer_tells_what_was_trained_before_the_first_call(tmp_path):
    model = Net()
    model.norm.requires_grad_(True)
    optimizer = torch.optim.Adam(model.parameters())
    train(model, optimizer)
    model.requires_grad_(False)
    saved = Run(tmp_path).save(1, {"model": trainable(model), "optimizer": optimizer})
    assert stored(saved) == HEAD | BUFFERS | {"norm.weight", "norm.bias"}
    assert_resumes(tmp_path, model)


def test_a_random_tensor_that_is_frozen_after_the_call_is_stored(tmp_path):
    model = Net()
    state = {"model": trainable(model)}
    model.head.requires_grad_(False)
    assert stored(Run(tmp_path).save(1, state)) == HEAD | BUFFERS
    assert_resumes(tmp_path, model)


def test_a_model_that_was_never_seen_to_train_is_stored_whole(tmp_path, caplog):
    model = Net()
    train(model)
    assert stored(save(tmp_path, model.requires_grad_(False))) == set(values(model))
    assert "all of it is frozen" in caplog.text
    assert_resumes(tmp_path, model)


def test_a_module_that_is_frozen_from_its_resume_on_needs_no_tensors(tmp_path, caplog):
    model = Net().first
    assert resume(tmp_path, model) is None
    assert stored(save(tmp_path, model)) == set()
    assert resume(tmp_path, Net().first).step == 1
    assert not caplog.records
    with pytest.raises(ValueError, match='"weight" has other values'):
        resume(tmp_path, Net(base=1).first)


CHANGES = {
    "counted": lambda layer: layer.weight.mul_(2),
    "data": lambda layer: layer.weight.data[3, 5].add_(1),
    "numpy": lambda layer: np.negative(layer.weight.numpy(), out=layer.weight.numpy()),
    "swap": lambda layer: layer.weight.data.copy_(layer.weight.flip(0)),
    "new data": lambda layer: setattr(layer.weight, "data", layer.weight + 1),
    "new parameter": lambda layer: setattr(layer, "weight", nn.Parameter(-layer.weight, False)),
}


@pytest.mark.parametrize("change", CHANGES)
def test_a_frozen_tensor_that_changes_is_stored(tmp_path, change):
    model = Net()
    state = {"model": trainable(model)}  # There is no resume or save before the change.
    CHANGES[change](model.second)
    assert stored(Run(tmp_path).save(1, state)) == HEAD | BUFFERS | {"second.weight"}
    assert_resumes(tmp_path, model)


def test_a_frozen_tensor_that_is_written_with_its_own_values_is_left_out(tmp_path):
    model = Net()
    save(tmp_path, model, 1)
    model.load_state_dict(Net().state_dict())
    model.first.weight.data = model.first.weight.t().contiguous().t()
    assert stored(save(tmp_path, model, 2)) == HEAD | BUFFERS


def wide(rows=96, columns=320):
    torch.manual_seed(0)
    return nn.Sequential(nn.Linear(columns, rows, bias=False).requires_grad_(False), nn.PReLU())


@pytest.mark.parametrize("shape", [(96, 320), (320, 96), (128, 128), (2, 5000)])
def test_the_sample_of_a_large_matrix_has_every_row_and_column(shape):
    matrix = torch.zeros(shape)
    (before,) = marks.marks_of(matrix, thorough=True)
    assert marks.marks_of(matrix, thorough=False)[0].confirms(before)
    for line in (*matrix.numpy(), *matrix.numpy().T[:320]):
        line[:] = 1
        assert not marks.marks_of(matrix, thorough=False)[0].confirms(before)
        line[:] = 0


def test_later_saves_only_sample_a_large_base_and_a_resume_reads_it_all(tmp_path, monkeypatch):
    monkeypatch.setattr(history, "_READ_IN_FULL", 0)
    model = wide()
    save(tmp_path, model, 1)
    with monkeypatch.context() as patch:
        patch.delattr(history, "checksum_of")
        patch.delattr(marks, "_sums")
        assert stored(save(tmp_path, model, 2)) == {"1.weight"}
    fresh = wide()
    state = {"model": trainable(fresh)}
    fresh[0].weight.data[0, 1] += 1
    with pytest.raises(ValueError, match='"0.weight" has other values'):
        Run(tmp_path).resume(state)
    model[0].weight[0, 1] += 1  # torch counts this one.
    assert stored(save(tmp_path, model, 3)) == {"0.weight", "1.weight"}


@pytest.mark.parametrize("offset", [0, 3])
def test_the_sums_that_a_device_would_compute_cover_every_byte(offset):
    memory = torch.zeros(3 * 4096 + 20, dtype=torch.uint8)[offset:]
    before = marks._sums(memory)
    for index in (0, 4, 5, 4096, 9000, len(memory) - 1):
        memory[index] = 1
        assert marks._sums(memory) != before
        memory[index] = 0
    assert marks._sums(memory) == before


def test_a_base_that_is_loaded_before_the_resume_counts_and_one_after_it_warns(tmp_path, caplog):
    model = Net(base=1)
    state, run = {"model": trainable(model)}, Run(tmp_path / "before")
    model.load_state_dict(Net().state_dict())
    run.resume(state)
    assert stored(run.save(1, state)) == HEAD | BUFFERS
    assert not caplog.records

    model = Net(base=1)
    resume(tmp_path / "after", model)
    model.load_state_dict(Net().state_dict())
    for step in 1, 2:
        train(model)
        save(tmp_path / "after", model, step)
    (warning,) = caplog.messages
    assert 'stores most or all of state["model"], since frozen tensors such as "first' in warning
    fresh = Net(base=1)
    resume(tmp_path / "after", fresh)
    assert values(fresh) == values(model)


def test_damage_leads_to_an_older_checkpoint_that_stored_less(tmp_path):
    model = Net()
    train(model)
    save(tmp_path, model, 1)
    first = values(model)
    model.second.requires_grad_(True)
    train(model)
    flip_last_byte(save(tmp_path, model, 2).path / "model.safetensors")
    fresh = Net(start=1)
    assert resume(tmp_path, fresh).step == 1
    assert values(fresh) == first


def test_the_base_of_the_older_checkpoint_is_checked_too(tmp_path):
    save(tmp_path, Net(base=1), 1)
    flip_last_byte(save(tmp_path, Net(), 2).path / "model.safetensors")
    model = Net(start=1)
    with pytest.raises(ValueError, match="another base"):
        resume(tmp_path, model)
    assert values(model) == values(Net(start=1))


@pytest.mark.parametrize("wrap", [trainable, lambda model: model], ids=["trainable", "plain"])
def test_a_damaged_header_leads_to_an_older_checkpoint(tmp_path, wrap):
    model = Net()
    save(tmp_path, model, 1)
    file = save(tmp_path, Net(start=2), 2).path / "model.safetensors"
    file.write_bytes(file.read_bytes().replace(b"head.bias", b"head.bias".upper()))
    fresh = Net(start=1)
    assert Run(tmp_path).resume({"model": wrap(fresh)}).step == 1
    assert values(fresh) == values(model)


def test_a_whole_checkpoint_resumes_and_what_differs_from_the_base_stays_stored(tmp_path):
    model = Net()
    model.second.bias.requires_grad_(True)
    train(model)
    Run(tmp_path).save(1, {"model": model})
    fresh = assert_resumes(tmp_path, model)
    assert stored(save(tmp_path, fresh, 2)) == HEAD | BUFFERS | {"second.bias"}
    assert_resumes(tmp_path, model)


def test_a_plain_model_resumes_it(tmp_path):
    model, fresh = Net(), Net(start=1)
    trainable(model)
    model.norm.bias.add_(1)
    save(tmp_path, model)
    assert Run(tmp_path).resume({"model": fresh})
    assert values(fresh) == values(model)
    assert stored(save(tmp_path, fresh, 2)) == HEAD | BUFFERS | {"norm.bias"}


def test_a_base_that_a_plain_resume_overwrote_is_not_taken_for_the_base(tmp_path, caplog):
    Run(tmp_path).save(1, {"model": Net(base=1)})
    model = Net()
    Run(tmp_path).resume({"model": model})
    save(tmp_path, model, 2)
    assert "resumed without trainable()" in caplog.text
    assert_resumes(tmp_path, model)


def tied(is_tied=True):
    torch.manual_seed(0)
    model = nn.ModuleDict({name: nn.Linear(4, 4, bias=False) for name in "abcd"})
    model.a.requires_grad_(False)
    model.b.weight = model.a.weight
    if is_tied:  # A frozen parameter over the memory of a trainable one.
        model.d.weight = nn.Parameter(model.c.weight.data, False)
    return model


@pytest.mark.parametrize("dedupe", [False, True])
def test_tied_parameters_share_their_fate(tmp_path, dedupe):
    model, fresh = tied(), tied()
    model.c.weight.data += 1
    saved = save(tmp_path, model, dedupe=dedupe)
    assert (stored(saved), set(record(saved))) == (
        {"c.weight", "d.weight"},
        {"a.weight", "b.weight"},
    )
    resume(tmp_path, fresh)
    assert values(fresh) == values(model)


def test_two_values_for_tied_parameters_are_a_mismatch(tmp_path):
    save(tmp_path, tied(False))
    with pytest.raises(ValueError, match='"c.weight" and "d.weight" are tied'):
        resume(tmp_path, tied())


def test_wrappers_leave_no_trace(tmp_path):
    model = Net()
    model.first = torch.compile(model.first, backend="eager")
    assert stored(save(tmp_path, nn.DataParallel(model))) == HEAD | BUFFERS
    assert_resumes(tmp_path, Net())


def test_an_average_keeps_its_role(tmp_path):
    average = torch.optim.swa_utils.AveragedModel(Net())
    state = {"model": trainable(Net()), "smooth": trainable(average)}
    run = Run(tmp_path, keep_training=1)
    run.save(1, state)
    run.save(2, state)
    assert "smooth" in run.checkpoints()[0].items


def test_a_tensor_that_is_trained_outside_the_item_is_warned_of(tmp_path, caplog):
    model, loose = Net(), nn.Parameter(torch.ones(7))
    optimizer = torch.optim.SGD([*model.parameters(), loose])
    Run(tmp_path).save(1, {"model": trainable(model), "optimizer": optimizer})
    assert "trains a [7] tensor that is in no item" in caplog.text


class Counting(Net):
    count = None

    def get_extra_state(self):
        return {"count": self.count}

    def set_extra_state(self, state):
        self.count = state["count"]

    def load_state_dict(self, state):
        return super().load_state_dict(state)


def test_extra_state_and_a_loader_that_is_always_strict(tmp_path):
    model, fresh = Counting(), Counting(start=1)
    model.count = [3, "steps"]
    save(tmp_path, model)
    resume(tmp_path, fresh)
    assert fresh.count == [3, "steps"]
    assert torch.equal(fresh.head.weight, model.head.weight)


def test_frozen_parameters_that_a_forward_pass_sets_are_stored(tmp_path):
    def build():
        model = nn.Sequential(nn.Embedding(3, 2, max_norm=0.1), nn.LazyLinear(2), nn.PReLU())
        for each in model[:2].parameters():
            each.requires_grad = False
        return model, {"model": trainable(model)}

    (model, state), (fresh, fresh_state) = build(), build()
    Run(tmp_path).resume(state)
    model(torch.arange(3))
    Run(tmp_path).save(1, state)
    Run(tmp_path).resume(fresh_state)
    assert values(fresh) == values(model)


def test_the_checksum_is_that_of_the_values_in_any_layout_and_on_any_device(
    tmp_path, device, monkeypatch
):
    def build():
        return wide(1100, 1000)

    pieces, source = [], Staged.source
    monkeypatch.setattr(
        Staged,
        "source",
        lambda self, at, buffer: (pieces.append(len(buffer)), source(self, at, buffer)),
    )
    strided, on_device = build(), build().to(device)
    strided[0].weight.data = torch.stack([strided[0].weight] * 2, -1)[..., 0]
    records = [
        record(save(tmp_path, model, step))
        for step, model in enumerate((build(), strided, on_device))
    ]
    assert records[0] == records[1] == records[2]
    assert max(pieces) == 4 << 20
    on_device[0].weight[5, 5] = 9
    save(tmp_path, on_device, 3)
    fresh = build().to(device)
    resume(tmp_path, fresh)
    assert (fresh[0].weight.device.type, fresh[0].weight[5, 5].item()) == (device, 9)


class Quantised(torch.Tensor):
    """Keeps its values in other tensors, as torchao's weights do."""

    def __new__(cls, codes, scale):
        self = torch.Tensor._make_wrapper_subclass(cls, codes.shape, dtype=scale.dtype)
        self.codes, self.scale = codes, scale
        return self

    def __tensor_flatten__(self):
        return ["codes", "scale"], None

    @classmethod
    def __torch_dispatch__(cls, function, types, arguments, keywords=None):
        assert function is torch.ops.aten.detach.default
        return cls(arguments[0].codes, arguments[0].scale)


def quantised(scale, start=0):
    """With a further entry beside the weight, as bitsandbytes has."""
    model = Net(start=start)
    weight = Quantised(torch.ones(24, 8, dtype=torch.int8), torch.tensor(scale))
    model.first.weight = nn.Parameter(weight, False)
    model.first.register_state_dict_post_hook(
        lambda layer, state, prefix, _: state.update({f"{prefix}weight.absmax": torch.ones(3)})
    )
    return model


def test_a_quantised_base_is_checked_by_the_tensors_inside_it(tmp_path):
    model, fresh = quantised(0.5), quantised(0.5, start=1)
    assert resume(tmp_path, model) is None
    assert stored(save(tmp_path, model)) == HEAD | BUFFERS
    resume(tmp_path, fresh)
    assert torch.equal(fresh.head.weight, model.head.weight)
    with pytest.raises(ValueError, match='"first.weight" has other values'):
        resume(tmp_path, quantised(0.25))


def test_a_base_without_values_is_refused_by_name(tmp_path):
    model = Net()
    model.first.to("meta")
    with pytest.raises(TypeError, match=r'\["first.weight"\]: a meta tensor has no values'):
        save(tmp_path, model)
    save(tmp_path, Net())
    with pytest.raises(ValueError, match='"first.weight" cannot be compared, since a meta tensor'):
        resume(tmp_path, model)


def test_a_paddle_layer_keeps_its_statistics(tmp_path, recwarn):
    def build(base, start):
        paddle.seed(base)
        first = paddle.nn.Linear(4, 4)
        first.weight.stop_gradient = first.bias.stop_gradient = True
        paddle.seed(start)
        return paddle.nn.Sequential(first, paddle.nn.BatchNorm1D(4), paddle.nn.Linear(4, 2))

    model, fresh = build(1, 2), build(1, 3)
    model(paddle.rand([3, 4]))
    assert set(record(save(tmp_path, model))) == {"0.weight", "0.bias"}
    model[0].bias.set_value(paddle.ones([4]))
    assert set(record(save(tmp_path, model, 2))) == {"0.weight"}
    recwarn.clear()
    resume(tmp_path, fresh)
    assert not recwarn
    assert values(fresh) == values(model)
    with pytest.raises(ValueError, match='"0.weight" has other values'):
        resume(tmp_path, build(4, 2))


@pytest.mark.parametrize(
    ("text", "status"),
    [('{"version":2}', "too_new"), ("[]", "wrong_format"), ("{", "wrong_format")],
)
def test_a_record_that_cannot_be_read_is_not_passed_over(tmp_path, text, status):
    with Run(tmp_path).stage(1) as folder:
        libckpt.torch.save_file({}, folder / "model.safetensors", {"libckpt.frozen": text})
    with pytest.raises(ValueError, match="libckpt.frozen") as raised:
        resume(tmp_path, Net())
    assert raised.value.status == status


def test_only_a_module_can_be_given():
    with pytest.raises(TypeError, match="takes a torch module or a Paddle layer, not a dict"):
        trainable({})
