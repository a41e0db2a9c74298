"""libckpt_torch.hpp, against the LibTorch inside the torch wheel. libtorch.cpp is its driver."""

import os
import re
import subprocess
from pathlib import Path

import pytest
import torch
from incremental_support import shard_mates
from libckpt import Run
from libckpt.torch import load_file, save_file
from torch import nn

SOURCE = Path(__file__).with_name("libtorch.cpp")
ROOT = SOURCE.parents[3]
OPTIMIZERS = {
    "adam": torch.optim.Adam,
    "amsgrad": lambda groups: torch.optim.Adam(groups, amsgrad=True),
    "adamw": torch.optim.AdamW,
    "sgd": lambda groups: torch.optim.SGD(groups, momentum=0.8, nesterov=True),
}


@pytest.fixture(scope="module")
def cpp(tmp_path_factory):
    """Runs a command of the driver, and returns the libckpt error that it met, or ""."""
    program = tmp_path_factory.mktemp("libtorch") / "libtorch"
    wheel, library = Path(torch.__file__).parent, Path(os.environ["CKPT_LIBRARY"]).resolve()
    command = [
        *("c++", "-std=c++20", "-O0", SOURCE, "-o", program),
        *("-Wall", "-Wextra", "-Wpedantic", "-Wshadow", "-Wconversion", "-Werror"),
        *("-I", ROOT / "include", "-I", ROOT / "bindings/cpp"),
        *("-isystem", wheel / "include", "-isystem", wheel / "include/torch/csrc/api/include"),
        *(library, "-L", wheel / "lib", "-ltorch_cpu", "-lc10"),
        f"-Wl,-rpath,{library.parent}:{wheel / 'lib'}",
    ]
    subprocess.run(command, check=True)

    def run(*arguments, seed=0):
        return subprocess.check_output([program, *map(str, (seed, *arguments))], text=True)

    return run


class Twin(nn.Module):
    def __init__(self, width=8):
        super().__init__()
        self.first = nn.Linear(4, width)
        self.norm = nn.BatchNorm1d(width)
        self.last = nn.Linear(width, 1)
        self.unused = nn.ParameterList(torch.zeros(1) for _ in range(64))

    def forward(self, x):
        return self.last(nn.functional.dropout(self.norm(self.first(x)), 0.5, self.training))


def twin_state(optimizer=torch.optim.Adam, width=8, grouped=lambda each: (each[:2], each[2:])):
    torch.manual_seed(7)
    model = Twin(width)
    groups = [{"params": group} for group in grouped(list(model.parameters()))]
    return {"model": model, "optimizer": optimizer(groups), "rng": torch.default_generator}


def train_twin(state, folder, steps):
    with Run(folder) as run:
        found = run.resume(state)
        for step in range(found.step + 1 if found else 1, steps + 1):
            state["optimizer"].zero_grad()
            state["model"](torch.randn(16, 4)).square().mean().backward()
            state["optimizer"].step()
            for group in state["optimizer"].param_groups:
                group["lr"] *= 0.9
            run.save(step, state)


def stored(folder, step):
    files = (folder / f"checkpoint-{step}").glob("*.safetensors")
    return {file.stem: file.read_bytes() for file in files}


def assert_trained_alike(left, right):
    """Leaves out the bias before the norm: only rounding moves it, and the languages' differs."""
    outcomes = []
    for folder in left, right:
        found = Run(folder).latest()
        model, optimizer = found.load("model"), found.load("optimizer")
        weights = [model[name] for name in ("first.weight", "norm.weight", "last.weight")]
        moments = {key: torch.as_tensor(one).float() for key, one in optimizer["state"][0].items()}
        rates = [group["lr"] for group in optimizer["param_groups"]]
        outcomes.append((found.step, weights, moments, rates, list(found.load("rng"))))
    torch.testing.assert_close(*outcomes)


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_an_interrupted_run_resumes_bit_for_bit(cpp, tmp_path, kind):
    assert not cpp("train", kind, tmp_path / "whole", 6)
    assert not cpp("train", kind, tmp_path / "parts", 3)
    assert not cpp("train", kind, tmp_path / "parts", 6, seed=1)
    assert stored(tmp_path / "whole", 6).keys() == {"model", "optimizer", "rng"}
    assert stored(tmp_path / "parts", 6) == stored(tmp_path / "whole", 6)


def test_parameters_without_gradients_are_frozen_but_not_believed(cpp, tmp_path):
    assert not cpp("freeze", tmp_path)
    saved = Run(tmp_path).checkpoints()
    assert shard_mates(saved[1], "first.weight") == {"first.weight", "first.bias"}
    one, two, three = (each.load("model")["first.weight"].view(torch.int32) for each in saved)
    assert one.equal(two)
    assert (two ^ three).flatten().tolist() == [0] * 31 + [1]


def test_a_resume_passes_over_a_damaged_optimizer(cpp, tmp_path):
    assert not cpp("train", "adam", tmp_path, 3)
    expected = stored(tmp_path, 3)
    with (tmp_path / "checkpoint-3/optimizer.safetensors").open("r+b") as file:
        file.write(b"\xff" * 16)
    assert not cpp("train", "adam", tmp_path, 3, seed=1)
    assert stored(tmp_path, 3) == expected


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_python_continues_a_cpp_run(cpp, tmp_path, kind):
    assert not cpp("train", kind, tmp_path / "whole", 6)
    assert not cpp("train", kind, tmp_path / "mixed", 3)
    train_twin(twin_state(OPTIMIZERS[kind]), tmp_path / "mixed", 6)
    assert_trained_alike(tmp_path / "mixed", tmp_path / "whole")


@pytest.mark.parametrize("kind", OPTIMIZERS)
def test_cpp_continues_a_python_run_with_its_options(cpp, tmp_path, kind):
    train_twin(twin_state(OPTIMIZERS[kind]), tmp_path / "whole", 6)
    train_twin(twin_state(OPTIMIZERS[kind]), tmp_path / "mixed", 3)
    assert not cpp("train", kind.replace("amsgrad", "adam"), tmp_path / "mixed", 6)
    assert_trained_alike(tmp_path / "mixed", tmp_path / "whole")


@pytest.mark.parametrize("trainer", ["cpp", "python"])
def test_the_twins_give_equal_outputs_from_either_ones_weights(cpp, tmp_path, trainer):
    if trainer == "cpp":
        assert not cpp("train", "sgd", tmp_path / "run", 2)
    else:
        train_twin(twin_state(), tmp_path / "run", 2)
    weights, twin = tmp_path / "run/checkpoint-2/model.safetensors", Twin().eval()
    twin.load_state_dict(load_file(weights))
    assert not cpp("evaluate", weights, tmp_path)
    assert torch.equal(load_file(tmp_path / "output.safetensors")["output"], twin(torch.eye(4)))
    returned = load_file(tmp_path / "weights.safetensors")
    torch.testing.assert_close(returned, dict(twin.state_dict()), rtol=0, atol=0)


def backwards(each):
    return each[:1:-1], each[1::-1]


def test_either_language_matches_the_others_parameters_by_name(cpp, tmp_path):
    train_twin(twin_state(), tmp_path / "whole", 6)
    train_twin(twin_state(grouped=backwards), tmp_path / "mixed", 2)
    assert not cpp("train", "adam", tmp_path / "mixed", 3)
    train_twin(twin_state(grouped=backwards), tmp_path / "mixed", 5)
    assert not cpp("train", "adam", tmp_path / "mixed", 6)
    assert_trained_alike(tmp_path / "mixed", tmp_path / "whole")


def test_an_optimizer_without_names_goes_by_position_and_shape(cpp, tmp_path):
    for name, grouped in ("same", lambda each: [each]), ("other", lambda each: [each[::-1]]):
        state = twin_state(grouped=grouped)
        train_twin(state, tmp_path / f"{name}-named", 1)
        Run(tmp_path / name).save(1, state | {"optimizer": state["optimizer"].state_dict()})
    assert not cpp("train", "adam", tmp_path / "same", 2)
    error = cpp("train", "adam", tmp_path / "other", 2)
    assert re.match(r"untouched mismatch: .*state\.\d+\.exp_avg .* F32 \[1\]", error)


def test_a_changed_rate_warns(cpp, tmp_path):
    assert not cpp("train", "adam", tmp_path, 1)
    assert "lr=1e-05 (before: 0.01)" in cpp("train", "slower", tmp_path, 2)


MISMATCHES = {
    r"F32 \[8, 4\]": {"width": 9},
    "param_groups .* 70 parameters": {"grouped": lambda each: (each[:2], each[3:])},
    r"param_groups\.0 .* of group 1": {"grouped": lambda each: (each[:3], each[3:])},
    '"betas"': {"optimizer": torch.optim.SGD},
    "decoupled_weight_decay .* false": {"optimizer": torch.optim.AdamW},
    "maximize .* false": {"optimizer": lambda groups: torch.optim.Adam(groups, maximize=True)},
}


@pytest.mark.parametrize("message", MISMATCHES)
def test_a_mismatch_throws_and_touches_nothing(cpp, tmp_path, message):
    train_twin(twin_state(**MISMATCHES[message]), tmp_path, 1)
    assert re.match(f"untouched mismatch: .*{message}", cpp("train", "adam", tmp_path, 2))


def test_a_module_that_does_not_fit_leaves_the_optimizer_alone(cpp, tmp_path):
    state = twin_state()
    state["model"].register_buffer("extra", torch.ones(1))
    train_twin(state, tmp_path, 1)
    assert re.match('untouched mismatch: .*"extra"', cpp("train", "adam", tmp_path, 2))


def test_other_items_resume_beside_a_module(cpp, tmp_path):
    assert not cpp("count", tmp_path)
    assert not cpp("count", tmp_path)
    assert Run(tmp_path).latest().load("progress")["times"] == 2


def zoo():
    torch.manual_seed(0)
    names = """uint8 int8 int16 uint16 int32 uint32 int64 uint64 float16 bfloat16 float32 float64
        complex64 float8_e5m2 float8_e4m3fn float8_e5m2fnuz float8_e4m3fnuz float8_e8m0fnu
        float4_e2m1fn_x2"""
    dtypes = {name: getattr(torch, name) for name in names.split()}
    tensors = {
        name: torch.randint(100, (2, 3 * dtype.itemsize), dtype=torch.uint8).view(dtype)
        for name, dtype in dtypes.items()
    }
    staged = torch.randn(3, 599, 701, dtype=torch.complex64)
    tensors.update(bool=torch.rand(2, 3) < 0.5, empty=torch.empty(0, 3), tied=tensors["float32"])
    return {**tensors, "staged": staged, "staged_tied": staged, "staged_scalar": torch.tensor(2j)}


def test_every_dtype_and_layout_is_filled_in_place_and_saved(cpp, tmp_path):
    tensors = zoo()
    save_file(tensors, tmp_path / "in.safetensors")
    assert not cpp("copy", tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    tensors.update(float32_copy=tensors["float32"], staged_copy=tensors["staged"])
    copied = load_file(tmp_path / "out.safetensors")
    assert copied.keys() == tensors.keys()
    for name, tensor in tensors.items():
        assert (copied[name].dtype, copied[name].shape) == (tensor.dtype, tensor.shape)
        assert torch.equal(*(one.flatten().view(torch.uint8) for one in (copied[name], tensor)))


@pytest.mark.parametrize("name", ["tied", "staged_tied"])
def test_tied_tensors_refuse_different_values(cpp, tmp_path, name):
    tensors = zoo()
    save_file({**tensors, name: tensors[name] + 1}, tmp_path / "in.safetensors")
    error = cpp("copy", tmp_path / "in.safetensors", tmp_path / "out.safetensors")
    assert re.match(f"mismatch: .*{name}.*same memory", error)


@pytest.mark.parametrize("kind", ["sparse", "meta", "complex128"])
def test_a_tensor_that_cannot_be_stored_is_named(cpp, kind):
    assert cpp("borrow", kind).startswith('invalid: tensor "odd"')


def test_the_example_of_the_manual_is_that_of_the_driver():
    section = (ROOT / "doc/guides/cpp.md").read_text().partition("\n## LibTorch\n")[2]
    assert re.search(r"```c\S*\n(.*?)```", section, re.DOTALL)[1] in SOURCE.read_text()
