"""libcurl is needed only by s3://, and either of its flavours will do."""

import os
import subprocess
import sys
from pathlib import Path

GET = """
import sys, store_verbs as store
assert "libcurl" not in open("/proc/self/maps").read()
try:
    print(store.read(sys.argv[1]).decode())
except store.StoreError as error:
    print(error.status, error)
"""


def get_without(libraries, url, folder):
    """An empty file that the loader finds first hides the real one."""
    for name in libraries:
        (folder / name).touch()
    return subprocess.check_output(
        [sys.executable, "-c", GET, url],
        cwd=Path(__file__).parent,
        env=os.environ | {"LD_LIBRARY_PATH": str(folder)},
        text=True,
    )


def test_a_machine_without_libcurl_is_told_what_to_install(bucket, tmp_path):
    said = get_without(["libcurl.so.4", "libcurl-gnutls.so.4"], f"{bucket.url}/a", tmp_path)
    assert said.startswith(f"io {bucket.url}/a") and "install libcurl4" in said


def test_the_gnutls_flavour_serves_too(bucket, tls_proxy, tmp_path, monkeypatch):
    bucket.write("a", b"data")
    assert get_without(["libcurl.so.4"], f"{bucket.url}/a", tmp_path) == "data\n"
    monkeypatch.delenv("AWS_CA_BUNDLE")
    assert "not trusted" in get_without(["libcurl.so.4"], f"{bucket.url}/a", tmp_path)
