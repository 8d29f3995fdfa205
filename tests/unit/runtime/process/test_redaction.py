"""No secret gets through a launcher."""

import pytest

from omnistage_runtime.process import redaction, termination
from omnistage_runtime.process.output import OutputLog

SECRET = "correct-horse-battery"


@pytest.fixture(autouse=True)
def _nothing_known(monkeypatch):
    monkeypatch.setattr(redaction, "_known", set())


@pytest.mark.parametrize(
    "name", ["HF_TOKEN", "hf_token", "AWS_SECRET_ACCESS_KEY", "PGPASSWORD", "OPENAI_API_KEY"]
)
def test_a_value_is_masked_for_its_name(name):
    redaction.register_secrets({"nested": {name: f"{SECRET}\r\n"}})
    assert redaction.redact_text(f"Bad token '{SECRET}'.") == "Bad token '***'."


def test_other_values_are_left():
    plain = {
        "TOKENIZERS_PARALLELISM": "whatever",
        "HF_TOKEN_PATH": "/etc/hub/token",
        "A_KEY": "1",
        "PWD": "/home/someone",
    }
    redaction.register_secrets(plain)
    words = " ".join([*plain.values(), "http://host:80/a@b", "git@host:a", "max_tokens=5"])
    assert redaction.redact_text(words) == words


@pytest.mark.parametrize(
    "form",
    ["https://me:{}@proxy:3128/", "redis://:{}@cache", "https://s3/a?X-Amz-Signature={}&b=1", "Bearer {}"],
)
def test_a_secret_is_masked_for_its_form(form):
    without_user = form.replace("//me:", "//").replace("//:", "//")
    assert redaction.redact_text(form.format(SECRET)) == without_user.format("***")


@pytest.mark.parametrize("before", [0, 1990, 20_000], ids=["short", "where a line is cut", "endless"])
def test_a_secret_is_masked_wherever_the_output_breaks(before):
    redaction.register_secrets({"TOKEN": SECRET})
    text = f"{'.' * before}{SECRET}\nValueError: {SECRET}".encode()
    for cut in range(before, len(text)):
        log = OutputLog((passed := bytearray()).extend)
        log.write(text[:cut])
        log.write(text[cut:])
        log.finish()
        assert passed.decode() == f"{'.' * before}***\nValueError: ***\n"
        assert (log.root_error, "corr" in "".join(log.lines)) == ("ValueError: ***", False)


def test_a_termination_message_is_masked(tmp_path, capsys):
    redaction.register_secrets({"TOKEN": SECRET})
    (path := tmp_path / "message").touch()
    termination.write(path, f"Refused {SECRET}", ["." * 295 + SECRET])
    assert path.read_text().count("***") == 2
    assert capsys.readouterr().err == "Refused ***\n"
