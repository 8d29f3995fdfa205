"""`omnistage run --api-keys`, and `omnistage generate --url` as its client."""

import pytest
import yaml

from omnistage.main import main
from tests.support.runtime import commands, fake_pipelines


@pytest.fixture
def manifest(tmp_path):
    (path := tmp_path / "pipeline.yaml").write_text(yaml.safe_dump(fake_pipelines.manifest(["thinker"])))
    return path


def test_a_file_with_no_key_stops_the_run_before_any_stage_starts(manifest, tmp_path, capsys):
    (keys := tmp_path / "keys").write_text("\n")
    assert main(["run", "-f", str(manifest), "--api-keys", str(keys)]) == 2
    assert capsys.readouterr() == ("", f"There is no API key in {keys}; write one on each line.\n")


@pytest.mark.processes
def test_generate_sends_the_key_in_its_environment(manifest, tmp_path, monkeypatch, capsys):
    (keys := tmp_path / "keys").write_bytes(b"sk-secret\r\n")
    (prompts := tmp_path / "prompts.txt").write_text("hello")
    with commands.run(tmp_path, manifest, "--api-keys", keys) as run:
        out = tmp_path / "out"
        generate = ["generate", "--url", run.url(), "--prompts", str(prompts), "--output-dir", str(out)]
        monkeypatch.delenv("OPENAI_API_KEY", raising=False)
        assert main(generate) == 1
        assert "set OPENAI_API_KEY to one of its API keys" in capsys.readouterr().err
        monkeypatch.setenv("OPENAI_API_KEY", "sk-secret\r")
        assert main(generate) == 0
    assert (out / "0001.txt").read_text().strip() == "hello"
    assert "sk-" not in run.output + "".join(log.read_text() for log in (tmp_path / "logs").iterdir())
