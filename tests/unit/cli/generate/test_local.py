"""`omnistage generate -f` as a real process: however it ends, it keeps its outputs and leaves no process."""

import json
import os
import re
import signal
import tempfile
import wave

import pytest

from tests.support.runtime import commands, fake_pipelines
from tests.support.vllm_omni import servers, upstream

pytestmark = pytest.mark.processes


@pytest.fixture
def generate(tmp_path):
    def generate(*lines, manifest=None, **env):
        manifest = manifest or fake_pipelines.manifest(("voice",), voice={"helper": True})
        (tmp_path / "manifest.json").write_text(json.dumps(manifest))
        (tmp_path / "prompts.txt").write_text("\n".join(lines))
        flags = ("-f", "manifest.json", "--prompts", "prompts.txt", "--batch-size", 1, "--output-dir", "out")
        return commands.Command(
            tmp_path, "-m", "omnistage", "generate", *flags, **{"TMPDIR": str(tmp_path)} | env
        )

    return generate


def written(command):
    return sorted(path.name for path in (command.folder / "out").iterdir())


def test_it_starts_the_pipeline_shows_progress_on_a_terminal_and_stops(generate):
    with generate("one", "two", TTY_COMPATIBLE="1", TERM="xterm") as command:
        assert command.finish() == 0
    assert written(command) == ["0001.wav", "0002.wav"]
    assert "Task: speech." in command.output
    assert "2/2" in command.output
    assert list(command.folder.glob("omnistage-*")) == []


def test_ctrl_c_stops_everything(generate):
    with generate("one", "fail@voice", "halfway pause@voice", "never") as command:
        command.expect("line 2: The stage voice failed")
        os.killpg(command.process.pid, signal.SIGINT)
        assert command.finish() == 130
    assert written(command) == ["0001.wav"]
    assert "1 of 4 written" in command.output
    assert "Traceback" not in command.output
    logs = command.expect(r"The stages' logs are in (\S+)\.\n")[1]
    assert "the double was told to fail" in (command.folder / logs / "voice.log").read_text()


def test_a_stage_that_dies_ends_the_batch(generate):
    with generate("one", "exit@voice", "never") as command:
        assert command.finish() == 1
    assert written(command) == ["0001.wav"]
    assert "voice: It exited with status 3." in command.output
    assert "Traceback" not in command.output


@pytest.mark.slow
@pytest.mark.upstream
def test_it_speaks_with_vllm_omni_and_shows_the_totals(generate, tmp_path):
    env = upstream.environment(HOME=str(tmp_path))
    # The test's own folder has too long a path for upstream's Unix sockets.
    env["TMPDIR"] = tempfile.gettempdir()
    with generate("Hello there.", "And again.", manifest=servers.manifest("qwen3_tts"), **env) as command:
        command.expect("2 of 2 written", 600)
        assert command.finish() == 0
    for name in ("0001.wav", "0002.wav"):
        with wave.open(str(tmp_path / "out" / name)) as file:
            assert file.getnframes() / file.getframerate() == pytest.approx(3.2, abs=0.1)
    assert re.search(r"whole request +- +- +[\d.]+ +\d+ +\d+", command.output)
