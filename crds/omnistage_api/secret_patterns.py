"""The patterns by which a secret is recognised in text, and the functions that mask it.

Launchers mask their pods' logs and termination messages. The operator masks what it quotes in a status or an
event, because gateways, sidecars and older images do not mask their own output.
"""

import re

MASK = "***"

# The first group of each pattern is kept, and the rest of the match is masked.
_PATTERNS = (
    # The credentials in a URL. The user name is masked too, because it may be a token.
    r"(://)[^\s/]{1,1024}(?=@)",
    # A signature or a token in a URL's query.
    r"(?i)([?&][\w-]{0,32}(?:token|signature|sig|credential|password|key)=)[^\s&'\"]+",
    r"(\bBearer )[\w.~+/=-]{16,}",
    # A Hugging Face token.
    r"(\bhf_)[A-Za-z0-9]{30,}",
)
_FOR_TEXT = [re.compile(pattern, re.ASCII) for pattern in _PATTERNS]
_FOR_BYTES = [re.compile(pattern.encode()) for pattern in _PATTERNS]
_REPLACEMENT = rf"\1{MASK}"


def mask_text(text: str) -> str:
    """Return the text with `MASK` in place of everything that has the form of a secret."""
    for pattern in _FOR_TEXT:
        text = pattern.sub(_REPLACEMENT, text)
    return text


def mask_bytes(data: bytes) -> bytes:
    """Do the same as `mask_text`, for output whose encoding is not known."""
    for pattern in _FOR_BYTES:
        data = pattern.sub(_REPLACEMENT.encode(), data)
    return data
