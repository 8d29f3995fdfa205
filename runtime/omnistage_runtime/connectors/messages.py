"""The messages that peers exchange about a request.

The gateway sends `Announce` to every stage that the request needs. Once all have `Accepted`, it sends the
input to the first stage. So no chunk can arrive before its announcement, and a message about an unknown
request must belong to a request that has already ended. Each stage ends its part exactly once: with `End`,
with `Failed`, or because of `Abort`.

The tags and the order of the fields are part of the wire format. A peer ignores unknown fields at the end of
a message, so a field with a default may be added there.
"""

from typing import Literal, NamedTuple, TypeAlias

import msgspec

from omnistage_api import Json
from omnistage_runtime.chunks import Mark
from omnistage_runtime.resuming import Way

GATEWAY = -1
"""The id that stands for the gateway wherever a message has a stage id."""
VIDEO_ID_PREFIX = "video_"
"""The start of a video job's request id."""

Dependencies: TypeAlias = dict[int, int]
"""The chunks from which a later chunk may have been computed.

It maps a stage's id to the number of chunks that the stage had sent in this attempt. It has only the stages
whose chunks the gateway records in its journal.
"""


class Address(NamedTuple):
    """The host and the port on which a stage accepts connections."""

    host: str
    port: int


class AttemptId(NamedTuple):
    """Names one attempt at one request."""

    request: str
    attempt: int
    """Increases when the request moves to other replicas. Messages of earlier attempts are then ignored."""


class _Message(msgspec.Struct, tag=True, array_like=True, frozen=True):
    pass


class Announce(_Message, tag="Announce", frozen=True):
    """From the gateway: a request that the stage is to take part in, and where its chunks go."""

    attempt_id: AttemptId
    params: Json
    input_sources: list[int]
    """Who sends the input: earlier stages, or GATEWAY."""
    targets: dict[int, Address]
    """For each downstream stage, the address of the replica that serves this request."""
    emit: bool
    """Whether the stage is to send its output to the gateway, for the client."""
    trace: dict[str, str] = {}
    resumable: bool = False
    """Whether the gateway keeps a journal, from which another attempt could resume the request."""
    admitted: bool = False
    """Whether every stage accepted an earlier attempt. If so, no stage may reject this attempt as busy."""
    mark: Mark | None = None
    """For SEEK, the position from which the engine resumes. For CONTINUE, how much input it had read."""
    emitted: bytes = b""
    """For CONTINUE, the chunks that the stage produced in earlier attempts, packed by `EmittedChunks`."""


class Accepted(_Message, tag="Accepted", frozen=True):
    """To the gateway: the stage has admitted the request, and is connected to its downstream stages."""

    attempt_id: AttemptId
    sender: int
    way: Way | None = None
    """How the stage can resume this request. If it is None, `not_resumable_reason` says why it cannot."""
    not_resumable_reason: str = ""


class Data(_Message, tag="Data", frozen=True):
    """One chunk of a stream. Its tensors follow in the frame."""

    attempt_id: AttemptId
    sender: int
    number: int
    text: str
    meta: Json
    mark: Mark | None = None
    dependencies: Dependencies = {}
    """The chunks of earlier stages from which this chunk may have been computed."""


class End(_Message, tag="End", frozen=True):
    """The end of a stream, with the number of chunks that it had."""

    attempt_id: AttemptId
    sender: int
    total: int
    report: Json = {}
    """In a stream to the gateway, the request's times and token counts in this stage."""


class Failed(_Message, tag="Failed", frozen=True):
    """Says that the sender's part of the request has ended in an error.

    The gateway also sends it to a stage, to end that stage's input with the error of an upstream stage.
    """

    attempt_id: AttemptId
    message: str
    status: int
    param: str | None
    code: str | None
    retry_after: float | None = None
    lost_stage: int | None = None
    """The stage to which the sender has lost its connection, if that is the cause."""


class Released(_Message, tag="Released", frozen=True):
    """To the gateway: the sender can finish the request without its upstream stages.

    If an upstream stage then fails, the gateway does not abort the sender, and sends it a `Failed` instead.
    """

    attempt_id: AttemptId
    sender: int


class Abort(_Message, tag="Abort", frozen=True):
    """Tells a stage to stop working on the request."""

    attempt_id: AttemptId


class Credit(_Message, tag="Credit", frozen=True):
    """Returns the cost of chunks that have been read, so that their sender may send more."""

    attempt_id: AttemptId
    cost: int


class Draining(_Message, tag="Draining", frozen=True):
    """Says that the stage is stopping. It finishes its open requests, and should get no new ones."""


class GetStageInfo(_Message, tag="Inquiry", frozen=True):
    """Asks for a `StageInfo`, once on a connection. Gateways and upstream stages' processors need it."""


class StageInfo(_Message, tag="Profile", frozen=True):
    """A stage's response to a `GetStageInfo`: its model's configuration, and what it offers."""

    model_config: Json
    voices: list[str] = []
    reserved: bool = True
    """Unused. Fields are sent by position, and the peers of release 0.1.0 expect one here."""
    edits: bool = True
    """Whether the stage's engine takes input images, which image edits need."""


class CreateVideo(_Message, tag="MakeVideo", frozen=True):
    """Asks a stage to create a video job and to own it. The request's files follow as a stream."""

    attempt_id: AttemptId
    video: Json
    """The fields of the job's API object that the request determines."""
    params: Json
    route: dict[int, Address]
    file_stages: list[int]
    """The stages that get the files."""
    stage_metrics: bool
    wait: bool
    """Whether the response is the video itself. If so, the job is not kept afterwards."""
    trace: dict[str, str] = {}


class ListVideos(_Message, tag="ListVideos", frozen=True):
    """Asks a stage for a page of the video jobs that it owns."""

    attempt_id: AttemptId
    after: str | None
    limit: int
    descending: bool


class VideoAction(_Message, tag="AskVideo", frozen=True):
    """Asks the stage that owns a video job for the job's status, video or thumbnail, or to delete the job."""

    attempt_id: AttemptId
    id: str
    action: Literal["status", "video", "thumbnail", "delete"]


# What a gateway asks of the stage that owns video jobs. The response is a stream, or `Failed`.
VideoRpc: TypeAlias = CreateVideo | ListVideos | VideoAction
Message: TypeAlias = (
    Announce
    | Accepted
    | Data
    | End
    | Failed
    | Released
    | Abort
    | Credit
    | Draining
    | GetStageInfo
    | StageInfo
    | VideoRpc
)
