"""A model on torch's meta device gets its memory from a resume or a restore."""

import accelerate
import libckpt
import pytest
import torch
import transformers
from libckpt import Run

TOKENS = torch.tensor([[1, 2, 3]])


def llama(device="cpu"):
    sizes = {"hidden_size": 16, "intermediate_size": 16, "vocab_size": 8, "num_hidden_layers": 1}
    config = transformers.LlamaConfig(num_attention_heads=2, tie_word_embeddings=True, **sizes)
    with torch.device(device):
        return transformers.LlamaForCausalLM(config)


class Net(torch.nn.Module):
    def __init__(self, rows=4):
        super().__init__()
        self.embed, self.head = torch.nn.Embedding(rows, 2), torch.nn.Linear(2, rows)
        self.head.weight = self.embed.weight
        whole = torch.randn(2, 3)
        self.whole, self.view = torch.nn.Parameter(whole), torch.nn.Parameter(whole.T, False)
        self.register_buffer("mask", torch.ones(2), persistent=False)


def on_meta(**options):
    with torch.device("meta"):
        return Net(**options)


@pytest.fixture
def folder(tmp_path):
    (model := llama()).save_pretrained(tmp_path / "llama")
    return tmp_path / "llama", model(TOKENS).logits


@pytest.mark.parametrize("by_fallback", [False, True])
def test_a_pretrained_model_is_restored_whole(folder, tmp_path, caplog, by_fallback):
    model = llama("meta")
    if by_fallback:
        Run(tmp_path / "run").resume({"model": model}, fallback=folder[0])
    else:
        libckpt.restore(model, folder[0])
    assert model.lm_head.weight is model.model.embed_tokens.weight
    assert torch.equal(model(TOKENS).logits, folder[1]) and not caplog.messages


def test_buffers_that_to_empty_has_left_as_garbage_are_named(folder, caplog):
    assert "model.rotary_emb.inv_freq" in libckpt.restore(llama(), folder[0]).unfilled
    libckpt.restore(transformers.AutoModelForCausalLM.from_pretrained(folder[0]), folder[0])
    assert not caplog.messages
    model = llama("meta").to_empty(device="cpu")
    model.tie_weights()
    model.model.rotary_emb.inv_freq.fill_(7)
    assert "no file fills the buffers model.rotary_emb.inv_freq" in str(
        libckpt.restore(model, folder[0])
    )
    assert '"model.rotary_emb.inv_freq"' in caplog.text and "after to_empty()" in caplog.text


def test_a_resume_keeps_ties_and_the_parameters_that_the_optimizer_holds(tmp_path, caplog):
    def state(model):
        return {"optimizer": torch.optim.AdamW(model.parameters()), "model": model}

    def step(state):
        model = state["model"]
        (model.head(model.embed(TOKENS)).sum() + model.view.sum()).backward()
        state["optimizer"].step()
        state["optimizer"].zero_grad()

    step(saved := state(Net()))
    Run(tmp_path).save(1, saved)
    Run(tmp_path).resume(fresh := state(model := on_meta()))
    assert model.view.data_ptr() == model.whole.data_ptr() and not model.view.requires_grad
    assert model.mask.is_meta and '"mask"); they are still on the meta device' in caplog.text
    step(saved)
    step(fresh)
    torch.testing.assert_close(model.state_dict(), saved["model"].state_dict(), rtol=0, atol=0)


def test_each_tensor_is_allocated_once(tmp_path):
    def wide():
        return torch.nn.Sequential(*(torch.nn.Linear(512, 512) for _ in range(4)))

    Run(tmp_path).save(1, {"model": wide()})
    with torch.device("meta"):
        model = wide()
    with torch.profiler.profile(profile_memory=True) as profile:
        Run(tmp_path).resume({"model": model})
    events = profile.profiler.kineto_results.events()
    allocated = sum(
        each.nbytes() for each in events if each.name() == "[memory]" and each.nbytes() > 0
    )
    assert allocated == sum(each.nbytes for each in model.parameters())


def test_what_is_not_loaded_stays_on_meta(tmp_path, caplog):
    model, run = on_meta(), Run(tmp_path)
    assert run.resume({"model": model}) is None and model.whole.is_meta
    saved = run.save(1, {"model": Net()})
    libckpt.restore(model, saved, only="head.bias")
    assert [name for name, each in model.named_parameters() if not each.is_meta] == ["head.bias"]
    assert 'tensors that are still on the meta device ("whole", "view"' in caplog.text
    larger = on_meta(rows=5)
    with pytest.raises(ValueError, match="embed.weight"):
        run.resume({"model": larger})
    with pytest.raises(ValueError, match="is on the meta device, and a resize"):
        libckpt.restore(larger, saved, resize="*")
    assert all(each.is_meta for each in larger.parameters())


def test_a_model_that_accelerate_has_offloaded_is_refused(tmp_path):
    saved = Run(tmp_path).save(1, {"model": torch.nn.Linear(2, 2)})
    with pytest.raises(TypeError, match="load before dispatching it"):
        libckpt.restore(accelerate.cpu_offload(torch.nn.Linear(2, 2), "cpu"), saved)


def test_hooks_and_recurrent_layers_leave_meta_with_their_parameters(tmp_path):
    Run(tmp_path).save(1, {"model": (original := torch.nn.LSTM(2, 2))})
    model, seen = torch.nn.LSTM(2, 2, device="meta"), []
    model.bias_hh_l0.register_hook(torch.zeros_like)
    model.bias_ih_l0.register_post_accumulate_grad_hook(seen.append)
    Run(tmp_path).resume({"model": model})
    output = model(torch.ones(1, 2))[0]
    output.sum().backward()
    assert torch.equal(output, original(torch.ones(1, 2))[0])
    assert len(seen) == 1 and model.bias_ih_l0.grad.any() and not model.bias_hh_l0.grad.any()


def test_a_tie_that_init_empty_weights_has_broken_warns(tmp_path, caplog):
    saved = Run(tmp_path).save(1, {"model": (original := llama())})
    with accelerate.init_empty_weights():
        model = type(original)(original.config)
    libckpt.restore(model, saved)
    assert "untied embeddings" in caplog.text and "tie_weights()" in caplog.text


def test_a_list_of_models_on_meta_is_refused_at_the_first_start(tmp_path):
    with pytest.raises(TypeError, match=r'\["models"\]\[0\]: .* use a ModuleList'):
        Run(tmp_path).resume({"models": [on_meta()]})
