"""The secrets that are masked for their form, in text and in bytes."""

import pytest

from omnistage_api import secret_patterns

SECRET = "s3cr3t" * 6


@pytest.mark.parametrize(
    ("written", "masked"),
    [
        ("https://me:{}@proxy:3128/", "https://***@proxy:3128/"),
        ("https://{}@git.example/repo", "https://***@git.example/repo"),
        ("https://{}:x-oauth-basic@git.example", "https://***@git.example"),
        ("https://s3/a?X-Amz-Signature={}&b=1", "https://s3/a?X-Amz-Signature=***&b=1"),
        ("Authorization: Bearer {}", "Authorization: Bearer ***"),
        ("401 for hf_{} é", "401 for hf_*** é"),
    ],
)
def test_a_secret_is_masked(written, masked):
    text = written.format(SECRET)
    assert secret_patterns.mask_text(text) == masked
    assert secret_patterns.mask_bytes(text.encode()) == masked.encode()


@pytest.mark.parametrize("text", ["http://host:80/a@b", "git@host:a", "?max_tokens=5", "hf_overrides"])
def test_other_text_is_kept(text):
    assert secret_patterns.mask_text(text) == text
