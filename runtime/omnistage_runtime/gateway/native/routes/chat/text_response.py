"""What the answers of chats and completions share: the envelope, the endings and the usage.

Endings are held until every stage has finished, so a `finish_reason` always means a whole answer.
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
# A character is kept, joined at up to four bytes, encoded and written.
_CHARACTER_BYTES = 12


def reserve_text(text: str) -> None:
    """Count a piece of text that is kept for a response that is not streamed."""
    budget.reserve(_STRING_BYTES + _CHARACTER_BYTES * len(text))


class TextResponse:
    """The parts of a chat's or a completion's response that do not depend on its choices' content."""

    def __init__(
        self, passage: RequestDispatcher, request: TextGenerationRequest, prefix: str, choices: int
    ) -> None:
        self.dispatcher, self.created = passage, int(time.time())
        self.finish_reasons = ["stop"] * choices
        # Not the request itself, whose files in base64 would then stay in memory as long as the answer runs.
        self._counted, self._timed = request.stream_options.include_usage, request.return_stage_metrics
        self._usages: dict[int, Json] = {}
        self._head: Json = {"id": f"{prefix}-{passage.id}", "created": self.created, "model": request.model}
        if request.stream and self._counted:
            self._head["usage"] = None

    def record_metadata(self, meta: Json) -> int:
        """Keep what a chunk says of its choice's end, and return which choice that is."""
        index: int = meta.get("index", 0) if len(self.finish_reasons) > 1 else 0
        if meta.get("finish_reason"):
            self.finish_reasons[index] = meta["finish_reason"]
        if meta.get("usage"):
            self._usages[index] = meta["usage"]
        return index

    def body(self, kind: str, choices: list[Json]) -> Json:
        whole = {"object": kind, "choices": choices, "usage": self._usage()}
        return self._head | whole | self._stage_metrics()

    def event(self, kind: str, choice: Json, **more: object) -> bytes:
        return responses.sse_event({**self._head, "object": kind, "choices": [choice], **more})

    def final_events(self, kind: str, last: Json, **more: object) -> Iterator[bytes]:
        """A stream's last events. `last` is what each choice's final chunk holds besides its reason."""
        for index, reason in enumerate(self.finish_reasons):
            metrics = self._stage_metrics() if index == len(self.finish_reasons) - 1 else {}
            choice = {"index": index, **last, "logprobs": None, "finish_reason": reason}
            yield self.event(kind, choice, **more, **metrics)
        if self._counted:
            yield responses.sse_event(self._head | {"object": kind, "choices": [], "usage": self._usage()})
        yield b"data: [DONE]\n\n"

    def _stage_metrics(self) -> Json:
        return {"stage_metrics": self.dispatcher.stage_metrics()} if self._timed else {}

    def _usage(self) -> Json | None:
        if not self._usages:
            return None
        total: Counter[str] = Counter()
        for usage in self._usages.values():
            total.update({key: count for key, count in usage.items() if isinstance(count, int)})
        read, written = total["prompt_tokens"], total["completion_tokens"]
        summed: Json = {"prompt_tokens": read, "completion_tokens": written, "total_tokens": read + written}
        if "reasoning_tokens" in total:
            summed["completion_tokens_details"] = {"reasoning_tokens": total["reasoning_tokens"]}
        return summed
