"""Keeps every test, and the processes that it starts, away from real clouds and caches."""

import os

import pytest
from incremental_support import memory  # noqa: F401
from store_support import unreliable, url  # noqa: F401

pytest.register_assert_rewrite("combination_support")

for name in [name for name in os.environ if name.startswith("AWS_")]:
    del os.environ[name]
os.environ |= {
    "AWS_EC2_METADATA_DISABLED": "true",
    "AWS_ENDPOINT_URL": "http://127.0.0.1:1",
    "AWS_CONFIG_FILE": os.devnull,
    "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
}


@pytest.fixture(scope="session", autouse=True)
def cache_of_its_own(tmp_path_factory):
    os.environ["CKPT_CACHE"] = str(tmp_path_factory.mktemp("cache"))
