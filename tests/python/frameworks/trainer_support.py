"""Tiny models under libckpt's Trainer, on a GPU if there is one."""

import json
import logging
import os
from pathlib import Path

import torch
import transformers
from libckpt.transformers import Trainer

ERRORS = {1: 0.9, 2: 0.5, 3: 0.05, 4: 0.1, 5: 0.8, 6: 0.4, 7: 0.7, 8: 0.3}
BY_ERROR = {"metric_for_best_model": "error", "greater_is_better": False}
LOAD_BEST = BY_ERROR | {"load_best_model_at_end": True}
SIZES = {"vocab_size": 32, "bos_token_id": 0, "eos_token_id": 0}


def gpt2(positions=8):
    torch.manual_seed(0)
    config = transformers.GPT2Config(n_positions=positions, n_embd=16, n_layer=1, n_head=2, **SIZES)
    config._attn_implementation = "eager"  # A GPU's fused attention adds in no fixed order.
    return transformers.GPT2LMHeadModel(config)


def mostly_frozen():
    model = gpt2().requires_grad_(False)
    model.transformer.ln_f.requires_grad_(True)
    return model


def lora(*names):
    """The last of the adapters is trained."""
    import peft

    def config():
        return peft.LoraConfig(
            r=2, lora_dropout=0.3, target_modules=["c_attn"], fan_in_fan_out=True
        )

    first, *others = names or ["default"]
    model = peft.get_peft_model(gpt2(), config(), first)
    for name in others:
        model.add_adapter(name, config())
        model.set_adapter(name)
    return model


def rows():
    tokens = torch.randint(32, (12, 8), generator=torch.Generator().manual_seed(0))
    return [{"input_ids": row, "labels": row} for row in tokens]


def arguments(folder, kind=transformers.TrainingArguments, **more):
    settings = {
        "max_steps": 8,
        "save_steps": 2,
        "eval_strategy": "steps",
        "eval_steps": 2,
        "per_device_train_batch_size": 2,
        "learning_rate": 1e-2,
        "disable_tqdm": True,
        "report_to": [],
        "label_names": ["labels"],
        "dataloader_pin_memory": False,
    }
    return kind(str(folder), **settings | more)


def trainer(folder, settings=None, *, kind=Trainer, model=gpt2, **keywords):
    """Its metric "error" is that of ERRORS for the step."""
    made = kind(
        model_init=lambda: model(),
        args=arguments(folder, **settings or {}),
        train_dataset=rows(),
        eval_dataset=rows()[:2],
        compute_metrics=lambda _: {"error": ERRORS[made.state.global_step]},
        **keywords,
    )
    return made


def trained(*positional, resume=None, **keywords):
    made = trainer(*positional, **keywords)
    made.train(resume_from_checkpoint=resume)
    return made


class At(transformers.TrainerCallback):
    """Calls `action(control)` at one event of one step."""

    def __init__(self, event, step, action):
        def hook(args, state, control, **context):
            if state.global_step == step:
                action(control)

        setattr(self, event, hook)


class Steps(transformers.TrainerCallback):
    """Records the steps that are made."""

    def __init__(self):
        self.made = []

    def on_step_end(self, args, state, control, **context):
        self.made.append(state.global_step)


def steps(folder, pattern="checkpoint-*"):
    return sorted(int(path.name.split("-")[1]) for path in Path(folder).glob(pattern))


def aside(folder, kind):
    return steps(folder, f".ckpt/{kind}-*/checkpoint-*")


def model_in(folder):
    return transformers.GPT2LMHeadModel.from_pretrained(folder)


def warnings(caplog):
    return [
        text for *source, text in caplog.record_tuples if source == ["libckpt", logging.WARNING]
    ]


def state_of(checkpoint):
    return json.loads((checkpoint / "trainer_state.json").read_text())


def flip(file):
    """One bit in the last tensor, or in the middle of any other file."""
    data = bytearray(file.read_bytes())
    data[-2 if file.suffix == ".safetensors" else len(data) // 2] ^= 1
    os.chmod(file, 0o644)
    file.write_bytes(data)


def assert_same(ours, theirs):
    """Models, or their state_dicts."""
    ours, theirs = (
        each if isinstance(each, dict) else each.state_dict() for each in (ours, theirs)
    )
    torch.testing.assert_close(ours, theirs, rtol=0, atol=0, check_device=False)
