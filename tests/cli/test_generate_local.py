"""`omnistage generate -f` as a real process: however it ends, it keeps its outputs and leaves no process."""

import json
import os
import signal

import pytest

from tests.runtime import commands, support

pytestmark = pytest.mark.processes


@pytest.fixture
def generate(tmp_path):
    def generate(*lines, **env):
        (tmp_path / "manifest.json").write_text(
            json.dumps(support.manifest(("voice",), voice={"helper": True}))
        )
        (tmp_path / "prompts.txt").write_text("\n".join(lines))
        flags = ("-f", "manifest.json", "--prompts", "prompts.txt", "--batch-size", 1, "--output-dir", "out")
        return commands.Command(tmp_path, "-m", "omnistage", "generate", *flags, TMPDIR=str(tmp_path), **env)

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
