"""The real distilgpt2, from the Hugging Face Hub, starts a model that has four more tokens."""

import libckpt
import pytest
import torch
from transformers import AutoConfig, AutoModelForCausalLM

NAME = "distilbert/distilgpt2"
OLD, ADDED = 50257, 4


@pytest.fixture(scope="module")
def original():
    return AutoModelForCausalLM.from_pretrained(NAME).eval()


@pytest.fixture
def grown():
    torch.manual_seed(0)
    config = AutoConfig.from_pretrained(NAME, vocab_size=OLD + ADDED)
    return AutoModelForCausalLM.from_config(config).eval()


def test_four_more_tokens_leave_the_old_ones_as_they_were(original, grown, tmp_path):
    embedding = grown.get_input_embeddings().weight
    initialised = embedding[OLD:].clone()

    run, sources = libckpt.Run(tmp_path / "out"), [tmp_path / "absent", f"hf://{NAME}"]
    found = run.resume({"model": grown}, fallback=sources, resize="transformer.wte")

    assert (found.step, found.resumed) == (0, False)
    assert sorted(found.report.loaded) == sorted(grown.state_dict())
    assert torch.equal(embedding[:OLD], original.get_input_embeddings().weight)
    assert torch.equal(embedding[OLD:], initialised)
    assert grown.get_output_embeddings().weight is embedding
    tokens = torch.randint(OLD, (2, 16))
    with torch.no_grad():
        torch.testing.assert_close(grown(tokens).logits[..., :OLD], original(tokens).logits)


def test_without_a_resize_the_error_gives_both_shapes(grown):
    with pytest.raises(libckpt.Error, match=r"\[50257, 768\].*\[50261, 768\].*resize"):
        libckpt.restore(grown, f"hf://{NAME}")
