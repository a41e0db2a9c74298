"""The strings that a save recorded, as the command shows them."""

import libckpt
import numpy as np
from support import ckpt, listing, report

METADATA = {"tracker_id": "a1b2", "note\x1b": "\x1b[2J\nsecond"}


def test_json_has_the_metadata_and_inspect_escapes_it(tmp_path):
    run = libckpt.Run(tmp_path)
    saved = run.save(1, {"model": {"w": np.zeros(2)}}, metadata=METADATA)
    run.save(2, {"model": {"w": np.ones(2)}})
    assert [entry.get("metadata") for entry in listing(tmp_path).values()] == [METADATA, None]
    assert report("inspect", saved.path)["metadata"] == METADATA
    shown = ckpt("inspect", saved.path).stdout
    assert "Metadata tracker_id=a1b2\n         note\\x1b=\\x1b[2J\\nsecond\n" in shown
