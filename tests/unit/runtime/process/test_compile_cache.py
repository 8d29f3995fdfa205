"""Compile caches pass from one pod to the next, and only to a pod that may trust and use them."""

import itertools

import pytest

from omnistage_api import wiring
from omnistage_runtime.process.compile_cache import CompileCache
from tests.support.objects import GPU, gpus, node, pipeline
from tests.support.operator.simulated_cluster import plan

KERNEL = ".triton/cache/abc/kernel.cubin"
PEERS = ".cache/vllm/gpu_p2p_access_cache_for_0,1.json"


class Pod:
    """A home folder, and the launcher's cache as each of the pod's containers would make it."""

    def __init__(self, home, token):
        self.home, self.said = home, []
        self.write("token", token)

    def write(self, file, text):
        (self.home / file).parent.mkdir(parents=True, exist_ok=True)
        (self.home / file).write_text(text)

    def start(self):
        cache = CompileCache(self.home / "token", self.said.append)
        cache.restore()
        return cache

    def has(self, file):
        return (self.home / file).exists()


@pytest.fixture
def archive(tmp_path, monkeypatch):
    monkeypatch.setenv(wiring.COMPILE_ARCHIVE_VARIABLE, str(tmp_path / "claim/compiled/demo"))
    monkeypatch.setenv(wiring.COMPILE_KEY_VARIABLE, "first")
    return tmp_path / "claim/compiled/demo"


@pytest.fixture
def new_pod(tmp_path, monkeypatch, archive):
    numbers = itertools.count()

    def make(token="ours"):
        home = tmp_path / f"home-{next(numbers)}"
        monkeypatch.setenv("HOME", str(home))
        return Pod(home, token)

    return make


def compile_and_save(pod):
    cache = pod.start()
    pod.write(KERNEL, "code")
    pod.write(PEERS, "{}")
    cache.save()


def test_the_next_pod_gets_the_kernels_and_no_facts_about_the_node(new_pod, archive):
    compile_and_save(new_pod())
    before = archive.stat().st_ino
    pod = new_pod()
    pod.start().save()
    assert ((pod.home / KERNEL).read_text(), pod.has(PEERS)) == ("code", False)
    assert [each.stat().st_ino for each in archive.parent.iterdir()] == [before]


@pytest.mark.parametrize("change", ["token", "key", "contents", "cut short"])
def test_an_archive_that_is_foreign_stale_or_damaged_is_ignored_and_replaced(
    new_pod, archive, monkeypatch, change
):
    compile_and_save(new_pod("theirs" if change == "token" else "ours"))
    if change == "key":
        monkeypatch.setenv(wiring.COMPILE_KEY_VARIABLE, "second")
    if change == "contents":
        archive.write_bytes(archive.read_bytes().replace(b"code", b"evil"))
    if change == "cut short":
        archive.write_bytes(archive.read_bytes()[:600])
    pod = new_pod()
    pod.start()
    assert not pod.has(KERNEL)
    compile_and_save(pod)
    later = new_pod()
    later.start()
    assert later.has(KERNEL)


def test_a_container_that_failed_to_start_from_the_archive_is_followed_by_one_that_compiles(new_pod):
    compile_and_save(new_pod())
    pod = new_pod()
    pod.start()
    assert pod.has(KERNEL)
    pod.start()
    assert not pod.has(KERNEL)


def test_a_volume_that_cannot_be_written_is_only_logged(new_pod, archive):
    archive.parents[1].write_text("")
    pod = new_pod()
    compile_and_save(pod)
    assert "cannot be saved" in pod.said[-1]


def test_only_pods_with_a_claim_and_a_known_product_are_told_of_an_archive():
    def told(on, **fields):
        claim = {"kind": "PersistentVolumeClaim", "metadata": {"name": "models"}, "spec": {}}
        stages = [pod.body["spec"]["containers"][0] for pod in plan(pipeline(**fields), on, claim).pods]
        assert len(stages) == 2
        variables = (each for stage in stages for each in stage["env"])
        return {each["value"] for each in variables if each["name"] == wiring.COMPILE_ARCHIVE_VARIABLE}

    cache = {"modelCache": {"claimName": "models"}}
    files = told(gpus("a", "H100", 2), **cache) | told(gpus("a", "L4", 2), **cache)
    assert [file.startswith("/models/compiled/default/") for file in files] == [True] * 4
    assert told(gpus("a", "H100", 2)) == told(node("a", {GPU: 2}), **cache) == set()
