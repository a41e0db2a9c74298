"""Reading NumPy's .npz archives."""

from pathlib import Path

import numpy as np

from . import entries
from .failures import unsafe_file_error


def read(path: Path, item: str | None) -> entries.Views:
    with np.load(path, allow_pickle=False) as archive:
        try:
            arrays = dict(archive)
        except ValueError as error:
            if "allow_pickle" not in str(error):
                raise
            raise unsafe_file_error(path, "an array of Python objects", "NumPy") from None
    return entries.views(entries.select_item(arrays, item, path), path)
