"""What chat and completion responses share: the envelope, the finish reasons and the usage.

Finish reasons are sent only after every stage has finished, so a `finish_reason` always means that the
response is complete.
"""

import time
from collections import Counter
from collections.abc import Iterator

from omnistage_api import Json
from omnistage_runtime.gateway.http import responses
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.native.dispatcher import RequestDispatcher
from omnistage_runtime.gateway.native.routes.chat.generation import TextGenerationRequest

_STRING_BYTES = 96
# The memory for each character. It is held in a piece, in the joined text (at up to four bytes), in the
# encoded JSON and in the write buffer.
_CHARACTER_BYTES = 12


def reserve_text(text: str) -> None:
    """Reserve memory for a piece of text that is kept until the end of the response."""
    budget.reserve(_STRING_BYTES + _CHARACTER_BYTES * len(text))


class TextResponse:
    """The parts of a chat's or a completion's response that do not depend on its choices' content."""

    def __init__(
        self, dispatcher: RequestDispatcher, request: TextGenerationRequest, prefix: str, choices: int
    ) -> None:
        self.dispatcher = dispatcher
        self.created = int(time.time())
        self.finish_reasons = ["stop"] * choices
        # The request itself is not kept, since its base64 files would stay in memory until the response ends.
        self._include_usage = request.stream_options.include_usage
        self._include_stage_metrics = request.return_stage_metrics
        self._usages: dict[int, Json] = {}
        self._envelope: Json = {
            "id": f"{prefix}-{dispatcher.id}",
            "created": self.created,
            "model": request.model,
        }
        if request.stream and self._include_usage:
            self._envelope["usage"] = None

    def record_metadata(self, meta: Json) -> int:
        """Record the finish reason and usage in a chunk's `meta`, and return its choice's index."""
        index: int = meta.get("index", 0) if len(self.finish_reasons) > 1 else 0
        if meta.get("finish_reason"):
            self.finish_reasons[index] = meta["finish_reason"]
        if meta.get("usage"):
            self._usages[index] = meta["usage"]
        return index

    def body(self, object_type: str, choices: list[Json]) -> Json:
        """Return the body of a response that is not streamed."""
        whole = {"object": object_type, "choices": choices, "usage": self._usage()}
        return self._envelope | whole | self._stage_metrics()

    def event(self, object_type: str, choice: Json, **extra_fields: object) -> bytes:
        """Return the server-sent event for an update of one choice."""
        return responses.sse_event(
            {**self._envelope, "object": object_type, "choices": [choice], **extra_fields}
        )

    def final_events(self, object_type: str, last: Json, **extra_fields: object) -> Iterator[bytes]:
        """Yield a stream's last events. `last` holds the other fields of each choice's last chunk."""
        for index, reason in enumerate(self.finish_reasons):
            metrics = self._stage_metrics() if index == len(self.finish_reasons) - 1 else {}
            choice = {"index": index, **last, "logprobs": None, "finish_reason": reason}
            yield self.event(object_type, choice, **extra_fields, **metrics)
        if self._include_usage:
            yield responses.sse_event(
                self._envelope | {"object": object_type, "choices": [], "usage": self._usage()}
            )
        yield b"data: [DONE]\n\n"

    def _stage_metrics(self) -> Json:
        return {"stage_metrics": self.dispatcher.stage_metrics()} if self._include_stage_metrics else {}

    def _usage(self) -> Json | None:
        if not self._usages:
            return None
        total: Counter[str] = Counter()
        for usage in self._usages.values():
            total.update({key: count for key, count in usage.items() if isinstance(count, int)})
        summed: Json = {
            "prompt_tokens": total["prompt_tokens"],
            "completion_tokens": total["completion_tokens"],
            "total_tokens": total["prompt_tokens"] + total["completion_tokens"],
        }
        if "reasoning_tokens" in total:
            summed["completion_tokens_details"] = {"reasoning_tokens": total["reasoning_tokens"]}
        return summed
