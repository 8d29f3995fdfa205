"""The messages that the two ends of a connection exchange about the connection. Requests never see them.

A payload is the tensors of one large chunk. It is sent before the chunk's header, which has its id.
The tags and the order of the fields are part of the wire format.
"""

from typing import Annotated, TypeAlias

import msgspec

Count: TypeAlias = Annotated[int, msgspec.Meta(ge=0)]


class ControlMessage(msgspec.Struct, tag=True, array_like=True, frozen=True):
    """The base class of the control messages."""


class Heartbeat(ControlMessage, tag="Beat", frozen=True):
    """Shows that the sender's process is running."""


class PayloadStart(ControlMessage, tag="Open", frozen=True):
    """Announces a payload that will arrive in pieces, so that the receiver allocates memory for it."""

    payload_id: int
    size: Count


class PayloadAbort(ControlMessage, tag="Drop", frozen=True):
    """Says that the rest of the payload will not be sent."""

    payload_id: int


class PayloadPiece(ControlMessage, tag="Piece", frozen=True):
    """Says that the payload's next bytes follow on the socket."""

    payload_id: int
    length: Count


class LendSegment(ControlMessage, tag="Lend", frozen=True):
    """Says that the whole payload is in a shared memory segment.

    The first time that a segment is lent, its file descriptor is sent with this message.
    """

    payload_id: int
    size: Count
    segment: int


class ReturnSegment(ControlMessage, tag="Return", frozen=True):
    """Says that the receiver has finished with a segment, so that its owner may reuse it."""

    segment: int


class RetireSegment(ControlMessage, tag="Retire", frozen=True):
    """Says that a segment will not be lent again, so that the receiver unmaps it."""

    segment: int


class StagingInfo(ControlMessage, tag="Introduce", frozen=True):
    """The address of the sender's staging area, and the metadata that a transfer library needs to read it."""

    address: Count
    metadata: bytes


class SlotFilled(ControlMessage, tag="Staged", frozen=True):
    """Says that the payload's next bytes are in a slot of the sender's staging area."""

    payload_id: int
    length: Count
    slot: Count


class SlotCleared(ControlMessage, tag="Cleared", frozen=True):
    """Says that the receiver has read a slot, so that its owner may fill it again."""

    slot: int


AnyControlMessage: TypeAlias = (
    Heartbeat
    | PayloadStart
    | PayloadAbort
    | PayloadPiece
    | LendSegment
    | ReturnSegment
    | RetireSegment
    | StagingInfo
    | SlotFilled
    | SlotCleared
)
