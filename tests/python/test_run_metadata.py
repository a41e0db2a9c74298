"""The strings that a save records."""

import libckpt
import pytest
from run_support import at, steps

METADATA = {"tracker_id": "a1b2", "note": 'naïve "quotes"\nand a line', "empty": ""}


def test_each_way_of_saving_records_metadata(tmp_path):
    run = libckpt.Run(tmp_path)
    assert run.save(1, at(1), metadata=METADATA).metadata == METADATA
    assert run.save(2, at(2), metadata=METADATA, wait=False).result().metadata == METADATA
    with run.stage(3, at(3), metadata=METADATA):
        pass
    assert libckpt.Run(tmp_path).resume(at(0)).metadata == METADATA
    assert run.save(4, at(4)).metadata == {}


def test_metadata_outlasts_a_score_a_pin_and_a_strip(tmp_path):
    run = libckpt.Run(tmp_path, keep_training=1)
    first = run.save(1, at(1), metadata=METADATA)
    first.score(loss=1)
    run.save(2, at(2))
    first.pin()
    stripped = libckpt.Checkpoint(first.path)
    assert (stripped.items, stripped.metadata) == (("model",), METADATA)


@pytest.mark.parametrize("wait", [True, False])
@pytest.mark.parametrize(
    ("metadata", "words"),
    [
        ({"seed": 7}, "must map str to str, not 'seed' to 7"),
        ({"id": None}, "must map str to str"),
        ({1: "one"}, "must map str to str"),
        ("id", "must be a dict"),
        ({"": "x"}, "not empty"),
        ({"id": "a\0b"}, '"id" must be UTF-8 without'),
        ({"id": "\udcff"}, "surrogate"),
        ({"config": "x" * 65536}, '"config".* over the limit of 65536'),
    ],
)
def test_bad_metadata_is_refused_at_the_save(metadata, words, wait, tmp_path):
    run = libckpt.Run(tmp_path)
    with pytest.raises(libckpt.Error, match=words):
        run.save(1, at(1), metadata=metadata, wait=wait)
    assert steps(run) == []
