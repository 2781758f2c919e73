import os
from pathlib import Path

import pytest

import pdjax
from pdjax.serialization import storage
from pdjax.utils.cores import count_usable_cores


@pytest.mark.parametrize(
    ("text", "expected"),
    [("/gs/bucket/run", "/gs/bucket/run"), ("/s3/a", "/s3/a"), ("file:///tmp/a%20b", "/tmp/a b")],
)
def test_local_path_stays_local(text, expected):
    assert storage.to_path(text) == Path(expected)


def test_unsupported_scheme_is_rejected():
    with pytest.raises(pdjax.InputError, match="unsupported scheme"):
        storage.to_path("ftp://host/run")


def test_client_exception_becomes_os_error():
    http_error = type("HttpError", (Exception,), {"__module__": "gcsfs.retry"})
    with (
        pytest.raises(OSError, match="gs://bucket: Anonymous caller"),
        storage.translate_storage_errors("gs://bucket"),
    ):
        raise http_error("Anonymous caller")
    with pytest.raises(KeyError), storage.translate_storage_errors("gs://bucket"):
        raise KeyError


def test_directory_marker_is_not_listed():
    class RemotePath(str):
        def exists(self):
            return not self.endswith("/run/run")

        def iterdir(self):
            return map(RemotePath, ("gs://bucket/run/run", "gs://bucket/run/1"))

    assert storage.list_directory(RemotePath("gs://bucket/run")) == ["gs://bucket/run/1"]


def test_core_count_respects_affinity_mask(monkeypatch):
    monkeypatch.setattr(os, "sched_getaffinity", lambda _: {3, 5, 7}, raising=False)
    assert count_usable_cores() == 3
