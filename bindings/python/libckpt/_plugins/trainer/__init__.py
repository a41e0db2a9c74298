"""A Trainer of Hugging Face whose checkpoints are libckpt's."""
