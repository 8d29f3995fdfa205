"""Keeps secrets out of what a launcher passes on: logs and termination messages, which many may read.

A secret is known by the name that it was given under, or by its form. One that a program has encoded in
some other way is not found.
"""

import os
import re
from collections.abc import Mapping

from omnistage_api import secret_patterns

# Anything shorter would be found in ordinary text.
_LEAST_BYTES = 8
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)?|CREDENTIALS?|(?:API)?KEY|AUTH|AUTHORIZATION|HEADERS)(?:_|$)"
    r"|PASSWORD$|CONNECTION_STRING$",
    re.IGNORECASE,
)
# It says where the secret is, which an error must be free to repeat.
_PLACE = re.compile(r"_(?:FILE|PATH|DIR|SOCK|NAME)$|^GOOGLE_APPLICATION_CREDENTIALS$", re.IGNORECASE)

_known: set[bytes] = set()


def register_secrets(settings: Mapping[str, object]) -> None:
    """Mask, from now on, the values whose names say that they are secret. A key may have many lines."""
    for name, value in settings.items():
        if isinstance(value, Mapping):
            register_secrets(value)
        elif isinstance(value, str) and _SECRET_NAME.search(name) and not _PLACE.search(name):
            lines = map(bytes.strip, os.fsencode(value).splitlines())
            _known.update(line for line in lines if len(line) >= _LEAST_BYTES)


def redact(data: bytes) -> bytes:
    """Return `data` with every secret masked."""
    for secret in sorted(_known, key=len, reverse=True):
        data = data.replace(secret, secret_patterns.MASK.encode())
    return secret_patterns.mask_bytes(data)


def redact_text(text: str) -> str:
    return redact(text.encode(errors="backslashreplace")).decode(errors="replace")


register_secrets(os.environ)
