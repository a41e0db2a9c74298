"""Hugging Face's libraries on safetensors and on libckpt under its name: python FILE FOLDER.

A fork for each package saves into FOLDER/PACKAGE and then loads from both folders. What it saw goes
to FOLDER/PACKAGE.pt. Those libraries are imported only in the forks, once the alias is in place.
"""

import importlib
import multiprocessing
import sys
from pathlib import Path

import torch
import torch._dynamo  # Slow to import, and both forks would.

PACKAGES = ("safetensors", "libckpt")


def alias():
    for suffix in ("", ".torch", ".numpy", ".flax"):
        sys.modules[f"safetensors{suffix}"] = importlib.import_module(f"libckpt{suffix}")


def is_real_package_loaded():
    """Every module of it imports the compiled one, which can never be unloaded."""
    return "_safetensors_rust" in Path("/proc/self/maps").read_text()


def save(folder):
    import accelerate
    import huggingface_hub
    import peft
    from pretrained_support import tiny, trained

    tiny().save_pretrained(folder / "tied")
    tiny().save_pretrained(folder / "sharded", max_shard_size="4KB")
    tiny().bfloat16().save_pretrained(folder / "bf16")
    tiny("MixtralForCausalLM").save_pretrained(folder / "experts")
    config = peft.LoraConfig(r=2, target_modules=["q_proj"])
    trained(peft.get_peft_model(tiny(), config)).save_pretrained(folder / "adapter")
    accelerate.Accelerator(cpu=True).save_model(tiny(), folder / "accelerate")
    (folder / "hub").mkdir()
    huggingface_hub.save_torch_model(tiny(), folder / "hub")


def load(folder, scratch):
    import accelerate
    import huggingface_hub
    import peft
    from pretrained_support import output, tiny, trained
    from transformers import AutoModelForCausalLM

    def pretrained(name, **options):
        return AutoModelForCausalLM.from_pretrained(folder / name, dtype="auto", **options)

    models = {name: pretrained(name) for name in ("tied", "sharded", "bf16", "experts")}
    assert all(
        each.lm_head.weight is each.model.embed_tokens.weight
        for each in [models["tied"], models["sharded"]]
    )
    models["adapter"] = peft.PeftModel.from_pretrained(pretrained("tied"), folder / "adapter")
    models["accelerate"], models["hub"] = trained(tiny()), trained(tiny())
    accelerate.load_checkpoint_in_model(models["accelerate"], str(folder / "accelerate"))
    huggingface_hub.load_torch_model(models["hub"], folder / "hub", strict=False)
    seen = {name: (dict(each.state_dict()), output(each)) for name, each in models.items()}
    # These layers are read from the files during the forward pass.
    places = dict.fromkeys(
        ["model.embed_tokens", "model.norm", "model.rotary_emb", "lm_head"], "cpu"
    )
    offloaded = pretrained(
        "sharded", device_map=places | {"model.layers": "disk"}, offload_folder=scratch
    )
    return seen | {"offloaded": ({}, output(offloaded))}


def work(package, root, all_saved):
    if package == "libckpt":
        alias()
    try:
        save(root / package)
    except BaseException:
        all_saved.abort()
        raise
    all_saved.wait(timeout=200)
    seen = {writer: load(root / writer, root / f"{package}-{writer}") for writer in PACKAGES}
    version = sys.modules["transformers"].__version__
    torch.save((version, is_real_package_loaded(), seen), root / f"{package}.pt")


if __name__ == "__main__":
    context = multiprocessing.get_context("fork")
    shared = Path(sys.argv[1]), context.Barrier(len(PACKAGES))
    forks = [context.Process(target=work, args=(package, *shared)) for package in PACKAGES]
    for fork in forks:
        fork.start()
    for fork in forks:
        fork.join()
    sys.exit(any(fork.exitcode for fork in forks))
