"""What `save_pretrained` would write for a model of Hugging Face's libraries."""

from .attachments import Exports
from .models import is_pretrained

__all__ = ["Exports", "is_pretrained"]
