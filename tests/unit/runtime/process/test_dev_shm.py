"""Which files a launcher removes from /dev/shm as it starts."""

import collections
import os

import pytest

from omnistage_runtime.process import dev_shm


@pytest.mark.parametrize(("mode", "cleared"), [(0o3777, True), (0o1777, False)], ids=["emptyDir", "host"])
def test_only_the_engine_s_files_in_the_pod_s_own_shared_memory_are_cleared(tmp_path, mode, cleared):
    leftovers = ["psm_1a2b", "request_0_7", "sem.mp-abc", "shm_request_0_7_lockfile.lock"]
    for name in ["another-program", *leftovers]:
        (tmp_path / name).touch()
    tmp_path.chmod(mode)
    dev_shm.clear(tmp_path)
    assert sorted(path.name for path in tmp_path.iterdir()) == [
        "another-program",
        *([] if cleared else leftovers),
    ]


def test_another_user_s_shared_memory_is_left(tmp_path, monkeypatch):
    (tmp_path / "psm_1a2b").touch()
    tmp_path.chmod(0o3777)
    monkeypatch.setattr(os, "getuid", lambda: tmp_path.stat().st_uid + 1)
    assert dev_shm.clear(tmp_path) == 0


@pytest.mark.parametrize(("mode", "left"), [(0o3777, []), (0o1777, ["filler"])], ids=["emptyDir", "host"])
def test_a_pod_s_shared_memory_that_is_still_full_loses_other_files_too(tmp_path, monkeypatch, mode, left):
    (tmp_path / "filler").touch()
    tmp_path.chmod(mode)
    usage = collections.namedtuple("Usage", "total free")(100, 1)
    monkeypatch.setattr(dev_shm.shutil, "disk_usage", lambda _: usage)
    dev_shm.clear(tmp_path)
    assert [path.name for path in tmp_path.iterdir()] == left
