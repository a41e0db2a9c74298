"""Tiny models of many architectures, and a comparison of an export with save_pretrained."""

import json
import os
import subprocess
import sys
from pathlib import Path

import libckpt
import safetensors.torch
import torch
import transformers

LAYERS = {
    "hidden_size": 16,
    "intermediate_size": 24,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
}
TEXT = {**LAYERS, "vocab_size": 32, "bos_token_id": 0, "eos_token_id": 1, "pad_token_id": 0}
DECODER = {**TEXT, "num_key_value_heads": 2}
EXPERTS = {**DECODER, "num_experts": 3, "num_experts_per_tok": 2, "moe_intermediate_size": 8}
VISION = {**LAYERS, "image_size": 8, "patch_size": 4}
TRANSLATOR = {
    **{"vocab_size": 32, "d_model": 16, "pad_token_id": 0, "bos_token_id": 0, "eos_token_id": 1},
    **{
        f"{side}_{size}": value
        for side in ("encoder", "decoder")
        for size, value in (("layers", 1), ("attention_heads", 2), ("ffn_dim", 24))
    },
    "decoder_start_token_id": 0,
}

_noise = torch.Generator().manual_seed(0)
WORDS = {"input_ids": torch.tensor([[3, 5, 7, 2, 9]])}
IMAGE = {"pixel_values": torch.randn(1, 3, 8, 8, generator=_noise)}
ANSWER = {"decoder_input_ids": torch.tensor([[0, 4, 6]])}

# The class, its config and an input.
ARCHITECTURES = {
    "LlamaForCausalLM": ({**DECODER, "tie_word_embeddings": True}, WORDS),
    "GPT2LMHeadModel": (TEXT, WORDS),
    "GPTNeoXForCausalLM": (TEXT, WORDS),
    "BertForMaskedLM": (TEXT, WORDS),
    "NomicBertModel": (TEXT, WORDS),  # stores q, k and v as one
    "MixtralForCausalLM": ({**DECODER, "num_local_experts": 3}, WORDS),
    "Qwen2MoeForCausalLM": ({**EXPERTS, "shared_expert_intermediate_size": 8}, WORDS),
    # 5.x writes the number under a key that 4.57 does not read, so it is the default.
    "Qwen3MoeForCausalLM": ({**EXPERTS, "num_experts": 128}, WORDS),
    "OlmoeForCausalLM": ({**DECODER, "num_experts": 3, "num_experts_per_tok": 2}, WORDS),
    "ViTForImageClassification": (VISION, IMAGE),
    "Dinov2Model": ({**VISION, "use_swiglu_ffn": True}, IMAGE),
    "ResNetModel": ({"embedding_size": 4, "hidden_sizes": [8], "depths": [1]}, IMAGE),
    "CLIPModel": ({"text_config": TEXT, "vision_config": VISION}, WORDS | IMAGE),
    "LlavaForConditionalGeneration": (
        {
            "text_config": {**DECODER, "model_type": "llama"},
            "vision_config": {**VISION, "model_type": "clip_vision_model"},
            "image_token_index": 31,
            "vision_feature_layer": -1,
        },
        {"input_ids": torch.tensor([[3, 31, 31, 31, 31, 5]]), **IMAGE},
    ),
    "T5ForConditionalGeneration": (
        {"vocab_size": 32, "d_model": 16, "d_kv": 8, "d_ff": 24, "num_layers": 1, "num_heads": 2},
        WORDS | ANSWER,
    ),
    "BartForConditionalGeneration": (TRANSLATOR, WORDS | ANSWER),
    "MarianMTModel": (TRANSLATOR, WORDS | ANSWER),  # does not store its positions
    "WhisperForConditionalGeneration": (
        {**TRANSLATOR, "num_mel_bins": 4, "max_source_positions": 6, "begin_suppress_tokens": None},
        {"input_features": torch.randn(1, 4, 12, generator=_noise), **ANSWER},
    ),
    "Wav2Vec2ForCTC": (
        {
            **TEXT,
            **{"conv_dim": [8], "conv_stride": [2], "conv_kernel": [4]},
            **{"num_conv_pos_embeddings": 4, "num_conv_pos_embedding_groups": 2},
        },
        {"input_values": torch.randn(1, 32, generator=_noise)},
    ),
}


def tiny(architecture="LlamaForCausalLM", **changes):
    kind = getattr(transformers, architecture)
    settings = json.loads(json.dumps(ARCHITECTURES[architecture][0]))  # Configs edit nested dicts.
    torch.manual_seed(0)
    return trained(kind(kind.config_class(**settings | changes)))


def trained(model):
    """No two parameters are equal afterwards, and no adapter is without effect."""
    with torch.no_grad():
        fixed = getattr(model, "_keys_to_ignore_on_save", None) or ()
        for name, parameter in model.named_parameters():
            if parameter.requires_grad and name not in fixed:
                parameter.add_(torch.randn_like(parameter), alpha=0.1)
    return model.eval()


def output(model, inputs=WORDS):
    with torch.no_grad():
        return model.eval()(**inputs)[0]


def contents(folder):
    """What each file holds, by its path."""
    found = {}
    for file in filter(lambda each: each.is_file(), folder.rglob("*")):
        name = str(file.relative_to(folder))
        if file.suffix == ".safetensors":
            found[name] = {
                key: (each.dtype, each.shape, each.tolist())
                for key, each in safetensors.torch.load_file(file).items()
            }
        elif name != ".ckpt-export.json":
            found[name] = (
                json.loads(file.read_text()) if file.suffix == ".json" else file.read_text()
            )
    return found


def assert_same_folder(actual, expected):
    actual, expected = contents(actual), contents(expected)
    assert sorted(actual) == sorted(expected)
    for name, content in expected.items():
        if name.endswith(".safetensors"):
            assert sorted(actual[name]) == sorted(content), name
            assert [key for key in content if actual[name][key] != content[key]] == [], name
        else:
            assert actual[name] == content, name


def run_under_transformers_4(*arguments, cwd=None):
    here = Path(__file__).parent
    paths = os.environ["TRANSFORMERS_4"], Path(libckpt.__file__).parents[1], here, here / "startup"
    # That version would import TensorFlow, and refuse its Keras.
    changes = {"PYTHONPATH": os.pathsep.join(map(str, paths)), "USE_TF": "0", "USE_FLAX": "0"}
    subprocess.run([sys.executable, *arguments], check=True, cwd=cwd, env=os.environ | changes)
