"""The credentials that a head's API port accepts: a gateway's credential, and the head's own admin key.

A gateway's credential is derived from the pipeline token and the head's address. It does not depend on the
revision, so a gateway also reaches the cells of other revisions. If another pod gets a dead head's address,
the credential that gateways send to it is useless at any other head.
"""

import hmac
import secrets
import time
from collections.abc import Callable
from pathlib import Path

HEADER = "X-Omnistage-Credential"
REJECTED_HEADER = "X-Omnistage-Credential-Rejected"
"""A response header that distinguishes the head's own 401 from a 401 for vLLM's `--api-key`."""
ADMIN_FILE_VARIABLE = "OMNISTAGE_ADMIN_HEADER_FILE"

OVERLAP_SECONDS = 300
"""How long a replaced token stays valid. Kubelets update the Secret in their pods at different times."""


class GatewayCredentials:
    """Makes and checks gateways' credentials. It reads the token file each time, to follow a new Secret."""

    def __init__(self, token_file: Path, clock: Callable[[], float] = time.monotonic) -> None:
        self._token_file = token_file
        self._clock = clock
        self._current = self._read()
        self._previous = b""
        self._previous_until = 0.0

    def for_head(self, host: str) -> str:
        """Return the header's value for the head at this address."""
        return ",".join(self._derive(host))

    def accepts(self, host: str, header: str) -> bool:
        """Return whether the head at this address should serve a caller that sent this value."""
        expected = self._derive(host)
        return any(matches(presented, valid) for presented in header.split(",") for valid in expected)

    def _derive(self, host: str) -> list[str]:
        """Return the credentials for the current token and, while it is still valid, the previous token."""
        token = self._read()
        if token != self._current:
            self._previous = self._current
            self._previous_until = self._clock() + OVERLAP_SECONDS
            self._current = token
        if self._clock() >= self._previous_until:
            self._previous = b""
        claim = f"cell-api/{host}".encode()
        return [hmac.digest(key, claim, "sha256").hex() for key in (self._current, self._previous) if key]

    def _read(self) -> bytes:
        return self._token_file.read_bytes().strip()


def matches(presented: str, valid: str) -> bool:
    """Compare two credentials in constant time. `presented` may hold any character."""
    return hmac.compare_digest(presented.encode(errors="replace"), valid.encode())


def write_admin_header(file: Path) -> None:
    """Make a new admin key, and write it as a header line, which `curl -H @FILE` sends."""
    file.unlink(missing_ok=True)
    file.touch(mode=0o600)
    file.write_text(f"{HEADER}: {secrets.token_hex()}\n")


def admin_headers(file: Path) -> dict[str, str]:
    """Return the headers that give access to every route of the head that wrote this file."""
    return {HEADER: file.read_text().partition(":")[2].strip()}
