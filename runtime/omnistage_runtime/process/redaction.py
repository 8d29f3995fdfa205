"""Removes secrets from a launcher's logs and termination messages, which many people may read.

A secret is recognized by the name of the variable or setting that holds it, or by its format. A secret that a
program has encoded in some other way is not recognized.
"""

import os
import re
from collections.abc import Mapping

from omnistage_api import secret_patterns

# A shorter value is not masked, because it would also match ordinary text.
_MIN_SECRET_BYTES = 8
_SECRET_NAME = re.compile(
    r"(?:^|_)(?:TOKEN|SECRET|PASS(?:WORD|WD|PHRASE)?|CREDENTIALS?|(?:API)?KEY|AUTH|AUTHORIZATION|HEADERS)(?:_|$)"
    r"|PASSWORD$|CONNECTION_STRING$",
    re.IGNORECASE,
)
# A setting with such a name holds the location of a secret, which error messages must be able to show.
_LOCATION_NAME = re.compile(r"_(?:FILE|PATH|DIR|SOCK|NAME)$|^GOOGLE_APPLICATION_CREDENTIALS$", re.IGNORECASE)

_known: set[bytes] = set()


def register_secrets(settings: Mapping[str, object]) -> None:
    """Mask from now on the value of each setting whose name suggests a secret.

    Each line of a value is masked separately, because a private key has many lines.
    """
    for name, value in settings.items():
        if isinstance(value, Mapping):
            register_secrets(value)
        elif isinstance(value, str) and _SECRET_NAME.search(name) and not _LOCATION_NAME.search(name):
            lines = map(bytes.strip, os.fsencode(value).splitlines())
            _known.update(line for line in lines if len(line) >= _MIN_SECRET_BYTES)


def redact(data: bytes) -> bytes:
    """Return `data` with every secret masked."""
    for secret in sorted(_known, key=len, reverse=True):
        data = data.replace(secret, secret_patterns.MASK.encode())
    return secret_patterns.mask_bytes(data)


def redact_text(text: str) -> str:
    return redact(text.encode(errors="backslashreplace")).decode(errors="replace")


register_secrets(os.environ)
