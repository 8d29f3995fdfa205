"""The README's commands that need no cluster of the reader's. tests/e2e/test_voice.py runs the others."""

import re

import httpx
import openai
import pytest

from hack import paths
from hack.sandbox import values
from tests.support import readme

# `make test` is what runs these tests.
TESTED = (
    "helm install",
    "kubectl apply",
    "make install",
    ".venv/bin/omnistage run",
    "curl",
    "make demo",
    "make test",
    "kubectl wait",
    "kubectl port-forward",
)


def test_every_command_has_a_test():
    assert list(map(readme.command, TESTED)) == readme.COMMANDS


@pytest.mark.models
def test_the_first_commands_serve_the_playground_and_speak(tmp_path):
    readme.run("make install", paths.ROOT)
    folder = readme.checkout(tmp_path)
    with readme.running(".venv/bin/omnistage run", folder, **values.STAGE_ENVIRONMENT) as server:
        page = readme.wait_for_line(server, r"Try it in a browser at (\S+)")[1]
        assert page in readme.command(".venv/bin/omnistage run")
        assert "<title>" in httpx.get(page, trust_env=False).text
        readme.run("curl", folder)
        http = openai.DefaultHttpxClient(trust_env=False)
        with openai.OpenAI(base_url=f"{page}v1", api_key="-", http_client=http) as client:
            heard = client.audio.transcriptions.create(
                model="voice", file=folder / "hello.mp3", language="en"
            )
    assert re.search("speaking|speech|voice", heard.text, re.IGNORECASE), heard.text
    assert server.returncode == 0


@pytest.mark.slow
@pytest.mark.nodes
def test_the_demo_writes_a_spoken_answer():
    answer = paths.BUILD / "demo" / "answer.wav"
    answer.unlink(missing_ok=True)
    assert "Time to first audio" in readme.run("make demo", paths.ROOT)
    assert answer.read_bytes().startswith(b"RIFF")
