"""Mutual authentication: two peers prove that they belong to the same pipeline and revision.

Each side signs both sides' nonces with the pipeline token, which is never sent. The signature also covers the
listening stage's id, because another stage's pod may have been given the same address. Every message here has
a fixed size, so an unauthenticated peer never reaches the frame parser.
"""

import hmac
import secrets
from dataclasses import dataclass
from pathlib import Path
from typing import Protocol

_GREETING = b"omnistage/2\n"
_NONCE_BYTES = 16
_PROOF_BYTES = 32


class HandshakeError(ConnectionError):
    """The two peers cannot open a connection."""


class ProofError(HandshakeError):
    """The peer holds another token, or is not the revision or the stage that was expected."""


class ByteReader(Protocol):
    """The receiving half of a connection."""

    async def readexactly(self, count: int, /) -> bytes: ...


class ByteWriter(Protocol):
    """The sending half of a connection."""

    def write(self, data: bytes, /) -> None: ...


@dataclass(frozen=True)
class Membership:
    """What a process needs to prove that it belongs to a pipeline's revision."""

    revision: str
    token_file: Path
    """Read at each handshake, so that peers agree again after the Secret has been replaced."""

    def proof(self, role: str, stage_id: int, nonces: bytes) -> bytes:
        """Return the signature that a member in this role sends for these nonces."""
        claim = f"{role}/{self.revision}/{stage_id}/".encode() + nonces
        return hmac.digest(self.token_file.read_bytes().strip(), claim, "sha256")


async def as_dialer(reader: ByteReader, writer: ByteWriter, membership: Membership, stage_id: int) -> None:
    """Run the handshake with the stage `stage_id`. Raises HandshakeError if it fails."""
    own_nonce = secrets.token_bytes(_NONCE_BYTES)
    writer.write(_GREETING + own_nonce)
    nonces = own_nonce + await reader.readexactly(_NONCE_BYTES)
    writer.write(membership.proof("dialer", stage_id, nonces))
    await _expect_proof(reader, membership.proof("listener", stage_id, nonces))


async def as_listener(reader: ByteReader, writer: ByteWriter, membership: Membership, stage_id: int) -> None:
    """Run the handshake as the stage `stage_id`. Raises HandshakeError if it fails."""
    if await reader.readexactly(len(_GREETING)) != _GREETING:
        raise HandshakeError("the peer does not speak this version of the protocol")
    own_nonce = secrets.token_bytes(_NONCE_BYTES)
    nonces = await reader.readexactly(_NONCE_BYTES) + own_nonce
    writer.write(own_nonce + membership.proof("listener", stage_id, nonces))
    await _expect_proof(reader, membership.proof("dialer", stage_id, nonces))


async def _expect_proof(reader: ByteReader, proof: bytes) -> None:
    if not hmac.compare_digest(await reader.readexactly(_PROOF_BYTES), proof):
        raise ProofError("the peer belongs to another pipeline, revision or stage")
