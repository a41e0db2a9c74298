"""Trainer and Lightning with their checkpoints in a bucket."""

import sys
from pathlib import Path

import libckpt
import pytest

sys.path.append(str(Path(__file__).parents[1] / "python/frameworks"))

pytestmark = pytest.mark.filterwarnings("ignore")


def test_trainer_resumes_on_an_empty_disk_and_loads_the_best(bucket, tmp_path):
    from trainer_support import LOAD_BEST, At, Steps, assert_same, trained

    whole, log = trained(tmp_path / "whole", LOAD_BEST), Steps()
    options = {"remote": f"{bucket.url}/run", "keep_local": 1, "keep_last": 1, "resume": True}
    with pytest.raises(ZeroDivisionError):
        trained(
            tmp_path / "a", LOAD_BEST, callbacks=[At("on_step_end", 7, lambda _: 1 / 0)], **options
        )
    assert_same(trained(tmp_path / "b", LOAD_BEST, callbacks=[log], **options).model, whole.model)
    assert log.made == [7, 8]
    assert not libckpt.diff(f"{bucket.url}/run/checkpoint-8", tmp_path / "whole/checkpoint-8")


def test_lightning_resumes_and_gives_equal_names_their_versions(bucket):
    from test_lightning_fallback import fit

    keeping = {"monitor": "score", "save_top_k": 2, "filename": "best"}
    fit(f"{bucket.url}/fit", 2, **keeping)
    assert fit(f"{bucket.url}/fit", 3, **keeping).resumed_at == 2
    kept = sorted(key for key in bucket.keys("fit/") if key.endswith(".ckpt"))
    assert kept == ["fit/best-v1.ckpt", "fit/best.ckpt", "fit/last.ckpt"]
