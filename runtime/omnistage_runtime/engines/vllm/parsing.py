"""Extracts reasoning and tool calls from generated text, with vLLM's parsers.

They go into a chunk's `meta`, so that a later stage speaks only the text that is meant for the user.
"""

import contextlib
from collections.abc import AsyncGenerator, Sequence
from typing import Any

from vllm.entrypoints import chat_utils
from vllm.entrypoints.openai.chat_completion.protocol import ChatCompletionRequest

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk


class OutputParser:
    """The parser of one choice.

    If the response is not `streamed`, the whole text is parsed at the end, which tolerates more malformed
    output.
    """

    def __init__(
        self, parser: Any, request: ChatCompletionRequest, prompt: Sequence[int], streamed: bool
    ) -> None:
        self._parser = parser
        self._request = request
        self._prompt = prompt
        self._parse = self._parse_delta if streamed else self._parse_at_end
        self._texts: list[str] = []
        self._tokens: list[int] = []
        self._has_called_tool = False

    async def run(self, chunks: AsyncGenerator[Chunk, None]) -> AsyncGenerator[Chunk, None]:
        """Yield each chunk with its reasoning and tool calls moved from its text to its `meta`."""
        async with contextlib.aclosing(chunks):
            async for chunk in chunks:
                self._tokens += chunk.meta.get("token_ids", ())
                text, reasoning, calls = self._parse(chunk)
                if self._request.parallel_tool_calls is False:
                    calls = [call for call in calls if call["index"] == 0]
                parsed: Json = {}
                if reasoning:
                    parsed["reasoning"] = reasoning
                if calls:
                    parsed["tool_calls"] = calls
                    self._has_called_tool = True
                yield Chunk(text or "", meta=chunk.meta | parsed | self._final_meta(chunk.meta))

    def _parse_delta(self, chunk: Chunk) -> tuple[str | None, str | None, list[Json]]:
        tokens = list(chunk.meta.get("token_ids", ()))
        finished = "finish_reason" in chunk.meta
        delta = self._parser.parse_delta(chunk.text, tokens, self._request, self._prompt, finished=finished)
        if delta is None:
            return None, None, []
        calls = [call.model_dump(exclude_none=True) for call in delta.tool_calls or ()]
        for call in calls:
            call.setdefault("function", {}).setdefault("arguments", "")
        return delta.content, delta.reasoning, calls

    def _parse_at_end(self, chunk: Chunk) -> tuple[str | None, str | None, list[Json]]:
        self._texts.append(chunk.text)
        if "finish_reason" not in chunk.meta:
            return None, None, []
        reasoning, text, calls = self._parser.parse(
            "".join(self._texts), self._request, enable_auto_tools=True, model_output_token_ids=self._tokens
        )
        return text, reasoning, [_tool_call(index, call) for index, call in enumerate(calls or ())]

    def _final_meta(self, meta: Json) -> Json:
        if "finish_reason" not in meta:
            return {}
        final: Json = {}
        # As with OpenAI, the reason stays "stop" if `tool_choice` named the function, and "length" if the
        # call was truncated.
        if (
            self._has_called_tool
            and meta["finish_reason"] == "stop"
            and isinstance(self._request.tool_choice, str)
        ):
            final["finish_reason"] = "tool_calls"
        if self._parser.reasoning_parser:
            reasoning_tokens = self._parser.count_reasoning_tokens(self._tokens)
            final["usage"] = meta["usage"] | {"reasoning_tokens": reasoning_tokens}
        return final


def _tool_call(index: int, call: Any) -> Json:
    function = {"name": call.name, "arguments": call.arguments}
    call_id = call.id or chat_utils.make_tool_call_id()
    return {"index": index, "id": call_id, "type": "function", "function": function}
