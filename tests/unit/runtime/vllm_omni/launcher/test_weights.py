"""What a member fetches before upstream starts, from a small hub on loopback."""

import fcntl
import hashlib
import http.server
import json
import os
import re
import socket
import threading

import pytest
from huggingface_hub import constants

from omnistage_api import wiring
from omnistage_runtime.errors import ModelUnavailableError
from omnistage_runtime.vllm_omni.launcher import weights
from tests.support.vllm_omni import fake_cells

COMMITS = {"main": "a" * 40, "v1": "b" * 40}
PLAIN = ["config.json", "model-1-of-1.safetensors", "pytorch_model.bin", "vocoder/model.safetensors"]
MODULAR = ["model_index.json", "modular_model_index.json", "one/model.safetensors", "two/model.safetensors"]
REPOSITORIES = {
    "org/plain": PLAIN,
    "org/gated": MODULAR,
    "org/modular": MODULAR,
}


class Hub(http.server.BaseHTTPRequestHandler):
    def do_GET(self):
        name, action, revision, file = re.match(
            r"/(?:api/models/)?(\w+/\w+)/(revision|tree|resolve)/(\w+)/?([^?]*)", self.path
        ).groups()
        commit = COMMITS.get(revision, revision)
        if name not in REPOSITORIES:
            self.answer(404, {"X-Error-Code": "RepoNotFound"})
        elif commit not in COMMITS.values():
            self.answer(404, {"X-Error-Code": "RevisionNotFound"})
        elif action == "revision":
            self.answer(200, {}, {"id": name, "sha": commit})
        elif action == "tree":
            files = REPOSITORIES[name]
            self.answer(
                200, {}, [{"type": "file", "path": each, "size": 2, "oid": tag(each)} for each in files]
            )
        elif name == "org/gated":
            self.answer(403, {"X-Error-Code": "GatedRepo"})
        else:
            self.answer(200, {"X-Repo-Commit": commit, "ETag": tag(file)})

    def do_HEAD(self):
        self.do_GET()

    def answer(self, status, headers, body=None):
        text = json.dumps(body or {}).encode()
        self.send_response(status)
        for header in (headers | {"Content-Length": len(text)}).items():
            self.send_header(*header)
        self.end_headers()
        self.wfile.write(text if self.command == "GET" else b"")

    def log_message(self, *_):
        pass


def tag(file):
    return hashlib.sha1(file.encode()).hexdigest()


def loopback_only(host, port, *_):
    assert host == "127.0.0.1"
    return [(socket.AF_INET, socket.SOCK_STREAM, 0, "", (host, port))]


@pytest.fixture
def cache(tmp_path, monkeypatch):
    with http.server.ThreadingHTTPServer(("127.0.0.1", 0), Hub) as hub:
        threading.Thread(target=hub.serve_forever, args=[0.01]).start()
        url = f"http://127.0.0.1:{hub.server_port}"
        for name, value in {"ENDPOINT": url, "HF_HUB_CACHE": str(tmp_path), "HF_HUB_OFFLINE": False}.items():
            monkeypatch.setattr(constants, name, value)
        template = url + "/{repo_id}/resolve/{revision}/{filename}"
        monkeypatch.setattr(constants, "HUGGINGFACE_CO_URL_TEMPLATE", template)
        monkeypatch.setattr(socket, "getaddrinfo", loopback_only)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_IMPLICIT_TOKEN", True)
        monkeypatch.setattr(constants, "HF_HUB_DISABLE_TELEMETRY", True)
        monkeypatch.setenv("no_proxy", "*")
        yield tmp_path
        hub.shutdown()


def fetch(model, revision="main", head=True):
    return weights.fetch(model, revision, print, head=head)


def files(cache):
    snapshots = cache.glob("*/snapshots/*")
    return sorted(str(path.relative_to(each)) for each in snapshots for path in each.rglob("*.*"))


@pytest.mark.parametrize(
    ("model", "revision", "head", "fetched"),
    [
        ("org/plain", "main", True, PLAIN),
        ("org/plain", "main", False, PLAIN[:2]),
        ("org/modular", "main", True, ["model_index.json"]),
        ("org/modular", "v1", True, ["model_index.json"]),
    ],
    ids=["head", "worker", "variants", "pinned variants"],
)
def test_it_fetches_no_more_than_upstream_would(cache, model, revision, head, fetched):
    assert fetch(model, revision, head) == model
    assert files(cache) == fetched


def test_a_pinned_revision_is_named_by_its_folder(cache):
    assert fetch("org/plain", "v1", head=False) == str(cache / "models--org--plain/snapshots" / COMMITS["v1"])
    assert files(cache) == PLAIN


@pytest.mark.parametrize(
    ("model", "revision", "words"),
    [
        ("org/none", "main", "is not on the hub"),
        ("org/gated", "main", "is gated"),
        ("org/plain", "v2", "no such"),
    ],
)
def test_what_the_hub_rejects_is_explained(cache, model, revision, words):
    with pytest.raises(ModelUnavailableError, match=words):
        fetch(model, revision, head=False)


def test_offline_the_cache_must_hold_what_the_member_needs(cache, monkeypatch):
    fetch("org/plain", head=False)
    fetch("org/modular")
    monkeypatch.setattr(constants, "HF_HUB_OFFLINE", True)
    assert fetch("org/plain", head=False) == "org/plain"
    with pytest.raises(ModelUnavailableError, match="is incomplete in the cache"):
        fetch("org/plain", head=True)
    with pytest.raises(ModelUnavailableError, match="has no weights in"):
        fetch("org/modular")
    (variant := cache / "models--org--modular/snapshots" / COMMITS["main"] / "one").mkdir()
    (variant / "model.safetensors").touch()
    assert fetch("org/modular") == str(variant.parent)


@pytest.mark.processes
@pytest.mark.parametrize(
    ("model", "words"),
    [
        ("org/none", "and the hub is turned off."),
        ("{}/absent", "No such file"),
        ("{}/empty", "folder is empty"),
    ],
)
async def test_a_member_with_no_model_starts_nothing(tmp_path, model, words):
    (tmp_path / "empty").mkdir()
    cell = fake_cells.Cell(tmp_path).plan(model=model.format(tmp_path))
    cell.env |= {"HF_HUB_OFFLINE": "1", "HF_HUB_CACHE": str(tmp_path / "empty")}
    cell.start(0)
    (error,) = await cell.exits()
    assert (error.status, cell.events()) == (wiring.EXIT_NO_MODEL, [])
    assert words in str(error)


def test_a_killed_download_s_partial_files_are_removed_and_a_running_one_s_are_kept(cache):
    blobs, locks = cache / "models--org--plain" / "blobs", cache / ".locks" / "models--org--plain"
    for folder in (blobs, locks):
        folder.mkdir(parents=True)
    for name in ("killed", "unlocked", "running", "fresh"):
        (blobs / f"{name}.0a1b2c3d.incomplete").write_text("part")
    for name in ("killed", "unlocked", "running"):
        os.utime(blobs / f"{name}.0a1b2c3d.incomplete", (0, 0))
    (locks / "unlocked.lock").touch()
    with (locks / "running.lock").open("w") as lock:
        fcntl.flock(lock, fcntl.LOCK_EX)
        fetch("org/plain")
    assert {path.name.partition(".")[0] for path in blobs.glob("*.incomplete")} == {"running", "fresh"}


def test_a_cache_that_cannot_be_written_is_named_with_the_user_who_must_write_it(cache):
    fetch("org/modular")  # Imports all that a download needs, which another user may be unable to read.
    cache.chmod(0o555)
    # Root may write anywhere.
    user, before = os.geteuid() or 65534, os.geteuid()
    os.seteuid(user)
    try:
        with pytest.raises(
            ModelUnavailableError, match=f"{cache} is not writable; .* by user {user} or group"
        ):
            fetch("org/plain")
    finally:
        os.seteuid(before)
