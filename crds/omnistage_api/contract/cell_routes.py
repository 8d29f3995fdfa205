"""Which of vLLM-Omni's routes the gateway forwards, and to which cell. Any other route gets a 404.

A cell's head also rejects any other route that a gateway requests. A test compares the table with vLLM-Omni's
own routers, and fails on a route that is neither listed here nor deliberately excluded.
"""

import enum
from typing import NamedTuple


class RoutingPolicy(enum.Enum):
    """How the gateway chooses the cell for a request."""

    ANY = enum.auto()
    """To the least busy cell."""
    VOICE = enum.auto()
    """To the least busy cell, provided that the cells share a volume for voices."""
    CREATE = enum.auto()
    """To the least busy cell, whose name is added to the id in the response."""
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


class LoadKind(enum.Enum):
    """What a request adds to a cell's load."""

    NONE = enum.auto()
    """The request needs no engine, or belongs to a job or session that was admitted."""
    REQUEST = enum.auto()
    JOB = enum.auto()


_LABELS_WITHOUT_ENGINE = frozenset({"tokens", "voices"})


class CellRoute(NamedTuple):
    """One of vLLM-Omni's routes that clients may call."""

    method: str
    path: str
    label: str
    """The value of the `route` label in metrics."""
    policy: RoutingPolicy = RoutingPolicy.ANY
    id_field: str = ""
    """The field of the response that holds an id which only one cell knows."""

    @property
    def work(self) -> LoadKind:
        """What a request on this route adds to a cell's load."""
        is_new_request = self.policy in (RoutingPolicy.ANY, RoutingPolicy.SOCKET, RoutingPolicy.DUPLEX)
        if is_new_request and self.label not in _LABELS_WITHOUT_ENGINE:
            return LoadKind.REQUEST
        return LoadKind.JOB if self.policy is RoutingPolicy.CREATE else LoadKind.NONE

    @property
    def repeatable(self) -> bool:
        """Whether a request leaves no state in a cell, so that it may be sent again to another cell."""
        return (
            self.policy not in (RoutingPolicy.CREATE, RoutingPolicy.VOICE)
            and self.method != "DELETE"
            and self.label != "responses"
        )


ALLOWED = (
    CellRoute("POST", "/v1/chat/completions", "chat"),
    CellRoute("POST", "/v1/chat/completions/batch", "chat"),
    CellRoute("POST", "/v1/messages", "chat"),
    CellRoute("POST", "/cohere/v2/chat", "chat"),
    CellRoute("POST", "/v1/completions", "completions"),
    CellRoute("POST", "/inference/v1/generate", "completions"),
    CellRoute("POST", "/v1/responses", "responses"),
    CellRoute("GET", "/v1/responses/{id}", "responses", RoutingPolicy.SEARCH),
    CellRoute("POST", "/v1/responses/{id}/cancel", "responses", RoutingPolicy.SEARCH),
    CellRoute("POST", "/v1/audio/speech", "speech"),
    CellRoute("POST", "/v1/audio/speech/batch", "speech"),
    CellRoute("GET", "/v1/audio/speech/stream", "speech", RoutingPolicy.SOCKET),
    CellRoute("POST", "/v1/audio/generate", "sounds"),
    CellRoute("POST", "/v1/audio/transcriptions", "transcriptions"),
    CellRoute("POST", "/v1/audio/translations", "transcriptions"),
    CellRoute("GET", "/v1/audio/voices", "voices"),
    CellRoute("POST", "/v1/audio/voices", "voices", RoutingPolicy.VOICE),
    CellRoute("DELETE", "/v1/audio/voices/{id}", "voices"),
    CellRoute("POST", "/v1/images/generations", "images"),
    CellRoute("POST", "/v1/images/edits", "images"),
    CellRoute("POST", "/v1/videos/sync", "videos"),
    CellRoute("POST", "/v1/videos", "videos", RoutingPolicy.CREATE, "id"),
    CellRoute("GET", "/v1/videos", "video_jobs", RoutingPolicy.VIDEOS),
    CellRoute("GET", "/v1/videos/{id}", "video_jobs", RoutingPolicy.OWNER, "id"),
    CellRoute("DELETE", "/v1/videos/{id}", "video_jobs", RoutingPolicy.OWNER, "id"),
    CellRoute("GET", "/v1/videos/{id}/content", "video_jobs", RoutingPolicy.OWNER),
    CellRoute("GET", "/v1/realtime", "realtime", RoutingPolicy.DUPLEX),
    CellRoute("GET", "/v1/duplex", "realtime", RoutingPolicy.DUPLEX),
    CellRoute("GET", "/v1/realtime/video", "realtime", RoutingPolicy.SOCKET),
    CellRoute("GET", "/v1/realtime/robot/openpi", "realtime", RoutingPolicy.SOCKET),
    CellRoute("GET", "/v1/video/chat/stream", "realtime", RoutingPolicy.SOCKET),
    CellRoute("POST", "/v1/realtime/sessions", "sessions", RoutingPolicy.CREATE, "session_id"),
    CellRoute("POST", "/v1/realtime/sessions/{id}/step", "sessions", RoutingPolicy.OWNER),
    CellRoute("POST", "/v1/realtime/sessions/{id}/reset", "sessions", RoutingPolicy.OWNER, "session_id"),
    CellRoute("POST", "/v1/realtime/sessions/{id}/close", "sessions", RoutingPolicy.OWNER, "session_id"),
    CellRoute("GET", "/v1/realtime/sessions/{id}/status", "sessions", RoutingPolicy.OWNER, "session_id"),
    CellRoute("POST", "/v1/embeddings", "pooling"),
    CellRoute("POST", "/v2/embed", "pooling"),
    CellRoute("POST", "/pooling", "pooling"),
    CellRoute("POST", "/classify", "pooling"),
    CellRoute("POST", "/score", "scores"),
    CellRoute("POST", "/v1/score", "scores"),
    CellRoute("POST", "/rerank", "scores"),
    CellRoute("POST", "/v1/rerank", "scores"),
    CellRoute("POST", "/v2/rerank", "scores"),
    CellRoute("POST", "/generative_scoring", "scores"),
    CellRoute("POST", "/tokenize", "tokens"),
    CellRoute("POST", "/detokenize", "tokens"),
    CellRoute("POST", "/v1/messages/count_tokens", "tokens"),
    CellRoute("POST", "/v1/messages/render", "tokens"),
    CellRoute("POST", "/v1/chat/completions/render", "tokens"),
    CellRoute("POST", "/v1/chat/completions/derender", "tokens"),
    CellRoute("POST", "/v1/completions/render", "tokens"),
    CellRoute("POST", "/v1/completions/derender", "tokens"),
    CellRoute("POST", "/v1/responses/render", "tokens"),
    CellRoute("POST", "/cohere/v2/chat/render", "tokens"),
)
