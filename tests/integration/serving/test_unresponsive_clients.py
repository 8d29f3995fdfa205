"""A client that reads nothing loses its slot after the documented two minutes, under `omnistage run` too."""

import json
import socket
import time
import urllib.parse

import httpx
import pytest

from tests.support.runtime import commands, either_gateway, fake_pipelines

SPEECH = "/v1/audio/speech"


@pytest.mark.slow
@pytest.mark.processes
@pytest.mark.timeout(240)
def test_a_client_that_reads_nothing_loses_its_slot_after_two_minutes(tmp_path):
    manifest = fake_pipelines.manifest(("relay", "voice"))
    manifest["spec"]["gateway"] = {"maxRequests": 1}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    short = {"model": "doubles", "input": "word", "response_format": "pcm"}
    # Far more audio than the sockets can hold.
    body = json.dumps(short | {"input": "a " * 2000, "speed": 0.25}).encode()
    with commands.run(tmp_path, "manifest.json") as command, httpx.Client(trust_env=False) as http:
        url = urllib.parse.urlsplit(command.url())
        with socket.create_connection((url.hostname, url.port)) as stuck:
            stuck.sendall(either_gateway.request_head(len(body), SPEECH) + body)
            assert b" 200 " in stuck.recv(100)
            began = time.monotonic()
            while (status := http.post(f"http://{url.netloc}{SPEECH}", json=short).status_code) == 429:
                assert time.monotonic() - began < 150, "The client still has its slot."
                time.sleep(1)
            assert status == 200
            assert time.monotonic() - began > 115
