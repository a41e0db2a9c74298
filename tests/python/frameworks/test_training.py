"""Real training: doc/examples/finetune.py is killed and resumed, and its exports are loaded."""

import json
import runpy
import shutil
import signal
import subprocess
import sys
from pathlib import Path

import libckpt
import pytest
import tokenizers
import torch
from safetensors import safe_open
from transformers import AutoModelForCausalLM, AutoTokenizer, GPT2Config, PreTrainedTokenizerFast

EXAMPLE = Path(__file__).parents[3] / "doc/examples/finetune.py"
STEPS = 100
SAVE_EVERY = 10
KILL_AT = 33
PROMPT = "7 times 8 is"


@pytest.fixture(scope="module")
def example():
    """The example's names."""
    return runpy.run_path(str(EXAMPLE))


@pytest.fixture(scope="module")
def pretrained(example, tmp_path_factory):
    """The folder of a tiny GPT-2 with dropout and tied embeddings, and of its tokenizer."""
    folder = tmp_path_factory.mktemp("pretrained")
    words = tokenizers.ByteLevelBPETokenizer()
    words.train_from_iterator([example["times_tables"]()], vocab_size=300, show_progress=False)
    tokenizer = PreTrainedTokenizerFast(tokenizer_object=words, eos_token="<end>")
    tokenizer.save_pretrained(folder)
    ends = {"bos_token_id": tokenizer.eos_token_id, "eos_token_id": tokenizer.eos_token_id}
    config = GPT2Config(vocab_size=len(tokenizer), n_embd=32, n_layer=2, n_head=2, **ends)
    torch.manual_seed(0)
    AutoModelForCausalLM.from_config(config).save_pretrained(folder)
    return folder


def command(pretrained, folder):
    options = {"model": pretrained, "out": folder / "out", "release": folder / "release"}
    options |= {"steps": STEPS, "save-every": SAVE_EVERY}
    return [str(EXAMPLE), *(f"--{name}={value}" for name, value in options.items())]


def train_here(example, pretrained, folder):
    """Runs the example in this process, which saves importing the frameworks again."""
    with pytest.MonkeyPatch.context() as patch:
        patch.setattr(sys, "argv", command(pretrained, folder))
        example["main"]()


def final(folder, item):
    """An item of the last checkpoint as an independent reader sees it, down to the bits."""
    with safe_open(folder / f"out/checkpoint-{STEPS}/{item}.safetensors", "np") as file:
        tensors = {name: file.get_tensor(name).tobytes() for name in file.offset_keys()}
        return tensors, file.metadata().get("ckpt.tree")


@pytest.fixture(scope="module")
def uninterrupted(example, pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("uninterrupted")
    train_here(example, pretrained, folder)
    return folder


@pytest.fixture(scope="module")
def killed(pretrained, tmp_path_factory):
    folder = tmp_path_factory.mktemp("killed")
    argv = [sys.executable, *command(pretrained, folder)]
    with subprocess.Popen(argv, stdout=subprocess.PIPE, text=True) as trainer:
        for line in trainer.stdout:
            if line.startswith(f"step {KILL_AT}:"):
                trainer.kill()
    assert trainer.returncode == -signal.SIGKILL
    return folder


def test_killed_training_ends_on_the_same_bits(pretrained, uninterrupted, killed, tmp_path):
    shutil.copytree(killed / "out", tmp_path / "out")
    done = libckpt.Run(tmp_path / "out").latest().step

    output = subprocess.check_output([sys.executable, *command(pretrained, tmp_path)], text=True)

    assert output.startswith(f"step {done + 1}:")
    for item in ("model", "optimizer", "scheduler"):
        assert final(tmp_path, item) == final(uninterrupted, item), item
    released = [folder / "release/model.safetensors" for folder in (tmp_path, uninterrupted)]
    assert released[0].read_bytes() == released[1].read_bytes()


def test_the_kill_falls_inside_a_later_epoch(example, pretrained, killed):
    tokens = AutoTokenizer.from_pretrained(pretrained).encode(example["times_tables"]())
    training, _ = example["split"](tokens)
    epoch_length = len(training.split(example["BATCH_SIZE"]))
    epochs, batches = divmod(libckpt.Run(killed / "out").latest().step, epoch_length)
    assert epochs > 0 and batches > 0


def test_a_resume_without_the_generators_ends_elsewhere(
    example, pretrained, uninterrupted, killed, tmp_path, monkeypatch
):
    shutil.copytree(killed / "out", tmp_path / "out")
    monkeypatch.setattr(libckpt, "rng", {})
    train_here(example, pretrained, tmp_path)
    assert final(tmp_path, "model") != final(uninterrupted, "model")
    assert final(tmp_path, "scheduler") == final(uninterrupted, "scheduler")


def logits(model, tokenizer):
    with torch.no_grad():
        return model.eval()(torch.tensor([tokenizer.encode(PROMPT)])).logits


def assert_loads_as(release, model, tokenizer):
    loaded, info = AutoModelForCausalLM.from_pretrained(release, output_loading_info=True)
    assert not any(info.values()), info
    assert loaded.dtype == model.dtype
    actual = logits(loaded, AutoTokenizer.from_pretrained(release))
    assert torch.equal(actual, logits(model, tokenizer))


@pytest.fixture
def model(pretrained):
    return AutoModelForCausalLM.from_pretrained(pretrained)


@pytest.fixture
def tokenizer(pretrained):
    return AutoTokenizer.from_pretrained(pretrained)


def test_the_example_exports_its_best(uninterrupted, model, tokenizer):
    untrained = logits(model, tokenizer)
    libckpt.restore(model, libckpt.Run(uninterrupted / "out").best())
    assert not torch.equal(logits(model, tokenizer), untrained)
    assert_loads_as(uninterrupted / "release", model, tokenizer)


@pytest.fixture
def process_group(tmp_path, monkeypatch):
    monkeypatch.setenv("GLOO_SOCKET_IFNAME", "lo")
    torch.distributed.init_process_group("gloo", f"file://{tmp_path}/store", rank=0, world_size=1)
    yield
    torch.distributed.destroy_process_group()


def compiled(model):
    return torch.compile(model, backend="eager")  # the same wrapper, without a C++ compiler


def distributed(model):
    return torch.nn.parallel.DistributedDataParallel(model)


def distributed_and_compiled(model):
    return compiled(distributed(model))


@pytest.mark.usefixtures("process_group")
@pytest.mark.parametrize("wrap", [compiled, distributed, distributed_and_compiled])
def test_a_wrapped_model_resumes_and_exports_as_a_plain_one(
    wrap, uninterrupted, model, tokenizer, tmp_path
):
    state = {"model": wrap(model)}
    libckpt.Run(uninterrupted / "out").resume(state, step="best")
    assert_loads_as(uninterrupted / "release", model, tokenizer)

    batch = torch.tensor([tokenizer.encode(PROMPT)])
    state["model"](batch, labels=batch).loss.backward()
    torch.optim.SGD(model.parameters(), lr=0.1).step()
    with libckpt.Run(tmp_path / "out") as run:
        run.save(1, state, files=[tokenizer])
        run.export(tmp_path / "release", step=1)
    assert_loads_as(tmp_path / "release", model, tokenizer)


def test_a_sharded_and_cast_export_loads(uninterrupted, model, tokenizer, tmp_path):
    with libckpt.Run(uninterrupted / "out") as run:
        run.export(tmp_path, dtype=torch.bfloat16, max_shard_size="40KB")
        libckpt.restore(model, run.best())
    index = json.loads((tmp_path / "model.safetensors.index.json").read_text())
    assert len(set(index["weight_map"].values())) > 1
    assert_loads_as(tmp_path, model.to(torch.bfloat16), tokenizer)
