"""What `save_pretrained` would write for a model of Hugging Face's libraries."""

from .configs import find_model, write_configs
from .models import is_pretrained

__all__ = ["find_model", "is_pretrained", "write_configs"]
