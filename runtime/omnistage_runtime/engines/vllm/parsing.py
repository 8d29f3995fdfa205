"""Takes reasoning and tool calls out of an answer's text, with vLLM's parsers.

They go into a chunk's `meta`, so that a later stage speaks only what is meant for the user.
"""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from vllm.entrypoints import chat_utils
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk


class OutputParser:
    """For one choice. Unless it is `streamed`, the answer is parsed at its end, which is more forgiving."""

    def __init__(
        self, parser: Any, request: ChatCompletionRequest, prompt: Sequence[int], streamed: bool
    ) -> None:
        self._parser, self._request, self._prompt = parser, request, prompt
        self._parse = self._step if streamed else self._whole
        self._texts: list[str] = []
        self._tokens: list[int] = []
        self._called = False

    async def run(self, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                self._tokens += chunk.meta.get("token_ids", ())
                text, reasoning, calls = self._parse(chunk)
                if self._request.parallel_tool_calls is False:
                    calls = [call for call in calls if call["index"] == 0]
                self._called |= bool(calls)
                found = {
                    key: value for key, value in (("reasoning", reasoning), ("tool_calls", calls)) if value
                }
                yield Chunk(text or "", meta=chunk.meta | found | self._ending(chunk.meta))

    def _step(self, chunk: Chunk) -> tuple[str | None, str | None, list[Json]]:
        tokens, finished = list(chunk.meta.get("token_ids", ())), "finish_reason" in chunk.meta
        delta = self._parser.parse_delta(chunk.text, tokens, self._request, self._prompt, finished=finished)
        if delta is None:
            return None, None, []
        calls = [call.model_dump(exclude_none=True) for call in delta.tool_calls or ()]
        for call in calls:
            call.setdefault("function", {}).setdefault("arguments", "")
        return delta.content, delta.reasoning, calls

    def _whole(self, chunk: Chunk) -> tuple[str | None, str | None, list[Json]]:
        self._texts.append(chunk.text)
        if "finish_reason" not in chunk.meta:
            return None, None, []
        reasoning, text, calls = self._parser.parse(
            "".join(self._texts), self._request, enable_auto_tools=True, model_output_token_ids=self._tokens
        )
        return text, reasoning, [_call(index, call) for index, call in enumerate(calls or ())]

    def _ending(self, meta: Json) -> Json:
        if "finish_reason" not in meta:
            return {}
        ending: Json = {}
        # As with OpenAI, a call that the request named ends with "stop", and one cut short with "length".
        if self._called and meta["finish_reason"] == "stop" and isinstance(self._request.tool_choice, str):
            ending["finish_reason"] = "tool_calls"
        if self._parser.reasoning_parser:
            thought = self._parser.count_reasoning_tokens(self._tokens)
            ending["usage"] = meta["usage"] | {"reasoning_tokens": thought}
        return ending


def _call(index: int, call: Any) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    name = call.id or chat_utils.make_tool_call_id()
    return {"index": index, "id": name, "type": "function", "function": function}
