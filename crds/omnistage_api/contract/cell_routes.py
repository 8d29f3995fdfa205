"""Which of upstream's routes the gateway passes on, and to which cell. What is not listed here is a 404.

A head serves gateways no other route.
A test holds the table against upstream's own routers, and fails on a route that nobody has decided about.
"""

import enum
from typing import NamedTuple


class Way(enum.Enum):
    """How the gateway chooses the cell for a request."""

    ANY = enum.auto()
    """To the least busy cell."""
    VOICE = enum.auto()
    """To the least busy cell, provided that the cells share a volume for voices."""
    CREATE = enum.auto()
    """To the least busy cell, whose name joins the id in the answer."""
    OWNER = enum.auto()
    """To the cell that the path's id names."""
    SEARCH = enum.auto()
    """To each cell in turn, until one knows the path's id."""
    VIDEOS = enum.auto()
    """To every cell, for one merged list."""
    SOCKET = enum.auto()
    """A WebSocket, to the least busy cell."""
    DUPLEX = enum.auto()
    """A WebSocket whose session may be resumed, in the cell that its token names."""


class Work(enum.Enum):
    """What a request adds to a cell's load."""

    NONE = enum.auto()
    """It needs no engine, or belongs to a job or session that was admitted."""
    TURN = enum.auto()
    JOB = enum.auto()


_LIGHT = frozenset({"tokens", "voices"})


class Route(NamedTuple):
    """One route of upstream's that clients may call."""

    method: str
    path: str
    label: str
    """Its `route` in metrics."""
    way: Way = Way.ANY
    id_field: str = ""
    """The field of the answer that holds an id which only one cell knows."""

    @property
    def work(self) -> Work:
        if self.way in (Way.ANY, Way.SOCKET, Way.DUPLEX) and self.label not in _LIGHT:
            return Work.TURN
        return Work.JOB if self.way is Way.CREATE else Work.NONE

    @property
    def repeatable(self) -> bool:
        """Whether it leaves nothing behind in a cell, so that two of them may each get it."""
        return (
            self.way not in (Way.CREATE, Way.VOICE) and self.method != "DELETE" and self.label != "responses"
        )


ALLOWED = (
    Route("POST", "/v1/chat/completions", "chat"),
    Route("POST", "/v1/chat/completions/batch", "chat"),
    Route("POST", "/v1/messages", "chat"),
    Route("POST", "/cohere/v2/chat", "chat"),
    Route("POST", "/v1/completions", "completions"),
    Route("POST", "/inference/v1/generate", "completions"),
    Route("POST", "/v1/responses", "responses"),
    Route("GET", "/v1/responses/{id}", "responses", Way.SEARCH),
    Route("POST", "/v1/responses/{id}/cancel", "responses", Way.SEARCH),
    Route("POST", "/v1/audio/speech", "speech"),
    Route("POST", "/v1/audio/speech/batch", "speech"),
    Route("GET", "/v1/audio/speech/stream", "speech", Way.SOCKET),
    Route("POST", "/v1/audio/generate", "sounds"),
    Route("POST", "/v1/audio/transcriptions", "transcriptions"),
    Route("POST", "/v1/audio/translations", "transcriptions"),
    Route("GET", "/v1/audio/voices", "voices"),
    Route("POST", "/v1/audio/voices", "voices", Way.VOICE),
    Route("DELETE", "/v1/audio/voices/{id}", "voices"),
    Route("POST", "/v1/images/generations", "images"),
    Route("POST", "/v1/images/edits", "images"),
    Route("POST", "/v1/videos/sync", "videos"),
    Route("POST", "/v1/videos", "videos", Way.CREATE, "id"),
    Route("GET", "/v1/videos", "video_jobs", Way.VIDEOS),
    Route("GET", "/v1/videos/{id}", "video_jobs", Way.OWNER, "id"),
    Route("DELETE", "/v1/videos/{id}", "video_jobs", Way.OWNER, "id"),
    Route("GET", "/v1/videos/{id}/content", "video_jobs", Way.OWNER),
    Route("GET", "/v1/realtime", "realtime", Way.DUPLEX),
    Route("GET", "/v1/duplex", "realtime", Way.DUPLEX),
    Route("GET", "/v1/realtime/video", "realtime", Way.SOCKET),
    Route("GET", "/v1/realtime/robot/openpi", "realtime", Way.SOCKET),
    Route("GET", "/v1/video/chat/stream", "realtime", Way.SOCKET),
    Route("POST", "/v1/realtime/sessions", "sessions", Way.CREATE, "session_id"),
    Route("POST", "/v1/realtime/sessions/{id}/step", "sessions", Way.OWNER),
    Route("POST", "/v1/realtime/sessions/{id}/reset", "sessions", Way.OWNER, "session_id"),
    Route("POST", "/v1/realtime/sessions/{id}/close", "sessions", Way.OWNER, "session_id"),
    Route("GET", "/v1/realtime/sessions/{id}/status", "sessions", Way.OWNER, "session_id"),
    Route("POST", "/v1/embeddings", "pooling"),
    Route("POST", "/v2/embed", "pooling"),
    Route("POST", "/pooling", "pooling"),
    Route("POST", "/classify", "pooling"),
    Route("POST", "/score", "scores"),
    Route("POST", "/v1/score", "scores"),
    Route("POST", "/rerank", "scores"),
    Route("POST", "/v1/rerank", "scores"),
    Route("POST", "/v2/rerank", "scores"),
    Route("POST", "/generative_scoring", "scores"),
    Route("POST", "/tokenize", "tokens"),
    Route("POST", "/detokenize", "tokens"),
    Route("POST", "/v1/messages/count_tokens", "tokens"),
    Route("POST", "/v1/messages/render", "tokens"),
    Route("POST", "/v1/chat/completions/render", "tokens"),
    Route("POST", "/v1/chat/completions/derender", "tokens"),
    Route("POST", "/v1/completions/render", "tokens"),
    Route("POST", "/v1/completions/derender", "tokens"),
    Route("POST", "/v1/responses/render", "tokens"),
    Route("POST", "/cohere/v2/chat/render", "tokens"),
)
