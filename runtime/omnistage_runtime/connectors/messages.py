"""The messages that peers exchange about a request.

The gateway sends `Announce` to every stage that the request needs. Once all have `Accepted`, it sends the
input to the first, so no chunk can overtake its announcement, and a message about an unknown request is
merely late. Each stage then ends its part exactly once: with `End`, with `Failed`, or because of `Abort`.

A peer ignores fields at a message's end that it does not know, so one with a default may be added there.
"""

from typing import Literal, NamedTuple, TypeAlias

import msgspec

from omnistage_api import Json
from omnistage_runtime.chunks import Mark
from omnistage_runtime.resuming import Way

GATEWAY = -1
# How the request id of a video job begins.
VIDEO_ID_PREFIX = "video_"

# For each earlier stage whose chunks the gateway journals, how many of them in this attempt.
Dependencies: TypeAlias = dict[int, int]


class Address(NamedTuple):
    """Where a stage listens for links."""

    host: str
    port: int


class AttemptId(NamedTuple):
    """Names one attempt at one request."""

    request: str
    attempt: int
    """Rises when the request is bound to other replicas, which fences off the earlier attempt."""


class _Message(msgspec.Struct, tag=True, array_like=True, frozen=True):
    pass


class Announce(_Message, tag="Announce", frozen=True):
    """From the gateway: a request that the stage is to take part in, and where its chunks go."""

    attempt_id: AttemptId
    params: Json
    input_sources: list[int]
    """Who sends the input: earlier stages, or GATEWAY."""
    targets: dict[int, Address]
    """The replica of each stage that the request goes on to."""
    emit: bool
    """Whether the gateway wants this stage's output."""
    trace: dict[str, str] = {}
    resumable: bool = False
    """Whether the gateway keeps a journal, from which another attempt could take the request up."""
    admitted: bool = False
    """Whether an earlier attempt was accepted and then lost a stage."""
    mark: Mark | None = None
    """Where the engine starts; or with `said`, how much of its input it had read."""
    said: bytes = b""
    """The stage's chunks so far, as `resuming.Said` packs them."""


class Accepted(_Message, tag="Accepted", frozen=True):
    """To the gateway: the stage has a place for the request, and links to the stages that it feeds."""

    attempt_id: AttemptId
    sender: int
    way: Way | None = None
    """How the stage could resume this request. If it could not, `obstacle` says why."""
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
    """What it may have been made of."""


class End(_Message, tag="End", frozen=True):
    """The end of a stream, with the number of chunks that it had."""

    attempt_id: AttemptId
    sender: int
    total: int
    report: Json = {}
    """To the gateway: what the stage spent on the request."""


class Failed(_Message, tag="Failed", frozen=True):
    """The sender's part of the request has ended in this error."""

    attempt_id: AttemptId
    message: str
    status: int
    param: str | None
    code: str | None
    retry_after: float | None = None
    lost: int | None = None
    """The stage whose link the sender has lost, if that is why."""


class Released(_Message, tag="Released", frozen=True):
    """The sender can finish without its feeders. If one of them fails, it is passed their `Failed`."""

    attempt_id: AttemptId
    sender: int


class Abort(_Message, tag="Abort", frozen=True):
    """Tells a stage to stop working on the request."""

    attempt_id: AttemptId


class Credit(_Message, tag="Credit", frozen=True):
    """Returns the cost of chunks that have been read, so that their sender may go on."""

    attempt_id: AttemptId
    cost: int


class Draining(_Message, tag="Draining", frozen=True):
    """The stage is stopping: it finishes what it has, and should be given nothing new."""


class GetStageInfo(_Message, tag="Inquiry", frozen=True):
    """Asks for a `StageInfo`, once on a link: a feeder's processors need it, and so does a gateway."""


class StageInfo(_Message, tag="Profile", frozen=True):
    """A stage's response to an `GetStageInfo`: its model's configuration, and what it offers."""

    model_config: Json
    voices: list[str] = []
    reserved: bool = True
    """Unused. Fields are sent by position, and the peers of release 0.1.0 expect one here."""
    edits: bool = True


class CreateVideo(_Message, tag="MakeVideo", frozen=True):
    """To the stage that is to own the job. The request's files follow as a stream."""

    attempt_id: AttemptId
    video: Json
    """The job's object, as far as the request decides it."""
    params: Json
    route: dict[int, Address]
    file_stages: list[int]
    """The stages that get the files."""
    stage_metrics: bool
    wait: bool
    """Whether the answer is the video itself, of which nothing is then kept."""
    trace: dict[str, str] = {}


class ListVideos(_Message, tag="ListVideos", frozen=True):
    """Asks a stage for a page of the video jobs that it owns."""

    attempt_id: AttemptId
    after: str | None
    limit: int
    descending: bool


class VideoAction(_Message, tag="AskVideo", frozen=True):
    """Asks the owner of a video job about it, or to delete it."""

    attempt_id: AttemptId
    id: str
    wish: Literal["status", "video", "thumbnail", "delete"]


# What a gateway asks of the stage that owns video jobs. The answer is a stream, or `Failed`.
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
