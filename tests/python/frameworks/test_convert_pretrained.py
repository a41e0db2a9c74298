"""What loaded a folder loads its conversion and its average, with the right values."""

import copy
import json
import shutil

import diffusers
import huggingface_hub
import libckpt
import libckpt.torch
import peft
import pytest
import safetensors
import sentence_transformers
import torch
import transformers
from sentence_transformers.sentence_transformer import modules


def llama(seed, **options):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 16}
    config = transformers.LlamaConfig(
        num_hidden_layers=1, num_attention_heads=2, **sizes, **options
    )
    return transformers.LlamaForCausalLM(config)


def adapted(seed, names):
    model = llama(0)
    torch.manual_seed(seed)
    config = peft.LoraConfig(r=2, target_modules=["q_proj"], init_lora_weights=False)
    model = peft.get_peft_model(model, config, adapter_name=names[0])
    for name in names[1:]:
        model.add_adapter(name, copy.deepcopy(config))
    return model


def load_adapters(folder, names):
    places = {name: folder if name == "default" else folder / name for name in names}
    model = peft.PeftModel.from_pretrained(llama(0), places[names[0]], adapter_name=names[0])
    for name in names[1:]:
        model.load_adapter(places[name], name)
    return model


def assert_is_mean(loaded, sources, dtype=torch.float32):
    found, given = loaded.state_dict(), [source.state_dict() for source in sources]
    assert found.keys() == given[0].keys()
    for name, tensor in found.items():
        mean = torch.stack([each[name].double() for each in given]).mean(0)
        torch.testing.assert_close(tensor.to(dtype), mean.to(dtype), rtol=0, atol=0, msg=name)


@pytest.mark.parametrize("names", [["default", "policy"], ["policy"]], ids="+".join)
def test_peft_loads_every_adapter(names, tmp_path):
    models = [adapted(seed, names) for seed in (1, 2)]
    for model, folder in zip(models, "ab", strict=True):
        model.save_pretrained(tmp_path / folder)
    libckpt.convert(tmp_path / "a", tmp_path / "out", max_shard_size=64)
    assert_is_mean(load_adapters(tmp_path / "out", names), models[:1])
    libckpt.average([tmp_path / "a", tmp_path / "b"], tmp_path / "out")
    assert_is_mean(load_adapters(tmp_path / "out", names), models)


def test_the_adapter_that_trainer_trained_is_exported(tmp_path):
    names = ["default", "policy"]
    model = adapted(1, names)
    model.set_adapter("policy")
    arguments = transformers.TrainingArguments(
        tmp_path / "run", max_steps=2, save_steps=1, learning_rate=0.1, use_cpu=True, report_to=[]
    )
    data = [{"input_ids": torch.arange(4), "labels": torch.arange(4)}] * 8
    transformers.Trainer(model, arguments, train_dataset=data).train()
    with libckpt.Run(tmp_path / "run") as run:
        run.export(tmp_path / "out", step=2)
        libckpt.average(run.checkpoints(), tmp_path / "mean")
    assert_is_mean(load_adapters(tmp_path / "out", names), [model])
    assert not list((tmp_path / "out").glob("*.pt*"))
    steps = [load_adapters(tmp_path / f"run/checkpoint-{step}", names) for step in (1, 2)]
    assert_is_mean(load_adapters(tmp_path / "mean", names), steps)


def unet(seed):
    torch.manual_seed(seed)
    return diffusers.UNet2DModel(
        sample_size=4,
        block_out_channels=(4,),
        layers_per_block=1,
        norm_num_groups=2,
        attention_head_dim=2,
        down_block_types=("DownBlock2D",),
        up_block_types=("UpBlock2D",),
    )


def test_diffusers_loads_a_pipeline(tmp_path):
    unets = [unet(1), unet(2)]
    for model, folder in zip(unets, "ab", strict=True):
        pipeline = diffusers.DDPMPipeline(model, diffusers.DDPMScheduler(7))
        pipeline.save_pretrained(tmp_path / folder, max_shard_size="4KB")
    libckpt.average([tmp_path / "a", tmp_path / "b"], tmp_path / "out", max_shard_size="8KB")
    loaded = diffusers.DDPMPipeline.from_pretrained(tmp_path / "out")
    assert_is_mean(loaded.unet, unets)
    assert loaded.scheduler.config.num_train_timesteps == 7


@pytest.mark.parametrize("build", [unet, llama])
def test_a_variant_loads_as_that_variant_from_new_shards(build, tmp_path):
    model = build(1)
    model.save_pretrained(tmp_path / "a", variant="ema")
    libckpt.convert(tmp_path / "a", tmp_path / "out", max_shard_size="1KB", dtype="bf16")
    loaded = type(model).from_pretrained(tmp_path / "out", variant="ema")
    assert_is_mean(loaded, [model], torch.bfloat16)


def test_a_model_beside_its_variant_is_the_one_converted(tmp_path, caplog):
    model = unet(1)
    model.save_pretrained(tmp_path / "a")
    unet(2).save_pretrained(tmp_path / "a", variant="fp16")
    libckpt.convert(tmp_path / "a", tmp_path / "out")
    assert "diffusion_pytorch_model.fp16.safetensors" in caplog.text
    assert_is_mean(diffusers.UNet2DModel.from_pretrained(tmp_path / "out"), [model])


def encoder(seed, folder):
    torch.manual_seed(seed)
    sizes = {"hidden_size": 8, "intermediate_size": 8, "vocab_size": 6}
    config = transformers.BertConfig(num_hidden_layers=1, num_attention_heads=2, **sizes)
    transformers.BertModel(config).save_pretrained(folder)
    (folder / "vocab.txt").write_text("[PAD]\n[UNK]\n[CLS]\n[SEP]\n[MASK]\nword\n")
    parts = [modules.Transformer(str(folder)), modules.Pooling(8, "cls"), modules.Dense(8, 4)]
    return sentence_transformers.SentenceTransformer(modules=[*parts, modules.Normalize()])


def test_sentence_transformers_loads_every_module(tmp_path):
    encoders = [encoder(seed, tmp_path / f"bert-{seed}") for seed in (1, 2)]
    for model, folder in zip(encoders, "ab", strict=True):
        model.save(str(tmp_path / folder), create_model_card=False)
    libckpt.average([tmp_path / "a", tmp_path / "b"], tmp_path / "out", max_shard_size=100)
    assert_is_mean(sentence_transformers.SentenceTransformer(str(tmp_path / "out")), encoders)
    libckpt.convert(tmp_path / "a", tmp_path / "out")
    loaded = sentence_transformers.SentenceTransformer(str(tmp_path / "out"))
    assert (loaded.encode("word") == encoders[0].encode("word")).all()


def test_the_modules_of_a_repository_on_the_hub_are_converted_too(tmp_path, monkeypatch):
    model, remote, cache = encoder(1, tmp_path / "bert"), tmp_path / "remote", tmp_path / "cache"
    model.save(str(remote), create_model_card=False)
    names = [str(path.relative_to(remote)) for path in remote.rglob("*") if path.is_file()]

    def download(_repository, name, **_):
        (cache / name).parent.mkdir(exist_ok=True)
        return shutil.copy(remote / name, cache / name)

    def download_matches(repository, revision, **patterns):
        for name in huggingface_hub.utils.filter_repo_objects(names, **patterns):
            download(repository, name)

    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download)
    monkeypatch.setattr(huggingface_hub, "snapshot_download", download_matches)
    libckpt.convert("hf://org/name", tmp_path / "out")
    assert_is_mean(sentence_transformers.SentenceTransformer(str(tmp_path / "out")), [model])


def test_tied_weights_of_an_export_stay_stored_once(tmp_path):
    models = [llama(seed, tie_word_embeddings=True) for seed in (1, 2)]
    for model, folder in zip(models, "ab", strict=True):
        with libckpt.Run(tmp_path / f"run-{folder}") as run:
            run.save(1, {"model": model})
            run.export(tmp_path / folder, step=1)
    libckpt.convert(tmp_path / "a", tmp_path / "cast", dtype="bf16")
    libckpt.average([tmp_path / "a", tmp_path / "b"], tmp_path / "mean")
    for folder, sources, dtype in (("cast", 1, torch.bfloat16), ("mean", 2, torch.float32)):
        with safetensors.safe_open(tmp_path / folder / "model.safetensors", "pt") as stored:
            aliases = json.loads(stored.metadata()["ckpt.aliases"])
        assert aliases == {"lm_head.weight": "model.embed_tokens.weight"}
        loaded = transformers.LlamaForCausalLM.from_pretrained(tmp_path / folder)
        assert loaded.lm_head.weight is loaded.model.embed_tokens.weight
        assert_is_mean(loaded, models[:sources], dtype)


def test_fp8_weights_keep_their_scales(tmp_path):
    weight = torch.ones(2, 2).to(torch.float8_e4m3fn)
    tensors = {"a.weight": weight, "a.weight_scale": torch.tensor(2e-8), "a.bias": torch.ones(2)}
    libckpt.torch.save_file(tensors, tmp_path / "a.safetensors")
    libckpt.convert(tmp_path / "a.safetensors", tmp_path / "out", dtype="f16")
    loaded = libckpt.torch.load_file(tmp_path / "out")
    torch.testing.assert_close(loaded["a.weight_scale"], tensors["a.weight_scale"], rtol=0, atol=0)
    assert loaded["a.bias"].dtype == torch.float16
