"""The vLLM engine for chat and text completions, which streams its output token by token.

With `omni_kv_config`, two stages of this engine share the work. See `kv_transfer`.
"""

import asyncio
import collections
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Sequence
from typing import Any, TypeAlias

from omnistage_api import Json
from omnistage_api.contract import kv_config
from omnistage_runtime import abilities, resuming, warmup
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.base import Context
from omnistage_runtime.engines.vllm import base, choices, continuation, media, parsing, rendering
from omnistage_runtime.engines.vllm.kv_transfer.endpoint import KvEndpoint
from omnistage_runtime.engines.vllm.kv_transfer.receiver import KvReceiver
from omnistage_runtime.engines.vllm.kv_transfer.sender import KvSender
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import transcripts
from omnistage_runtime.prompts import ArPrompt

_Stream: TypeAlias = AsyncGenerator[Chunk, None]
# The chunks that an earlier attempt has emitted, by the index of their choice.
_EmittedByChoice: TypeAlias = collections.defaultdict[int, list[Chunk]]

# These abilities work only if one stage generates the whole completion.
_SINGLE_STAGE_ABILITIES = frozenset({"tools", "response_format", "logprobs"})
_ABILITIES = (
    _SINGLE_STAGE_ABILITIES | rendering.TEMPLATE_FIELDS | {*abilities.SAMPLING, "prompts", "n", "echo"}
)


class ChatEngine(base.ContinuingEngine):
    """The engine of a vLLM stage whose input type is `messages`."""

    own_arguments = frozenset(rendering.ChatOptions.model_fields)

    _sender: KvSender | None = None
    _receiver: KvReceiver | None = None

    def __init__(self, context: Context) -> None:
        kv = kv_config.from_engine_args(context.settings.engine_args)
        options = rendering.read_options(context.settings.engine_args)
        self._endpoint = KvEndpoint(context) if kv.transfers else None
        media.install()
        super().__init__(context)
        self._renderer = rendering.ChatRenderer(self.llm, options)
        self.abilities = self._supported_abilities(kv)
        if self._endpoint:
            self._endpoint.read_layout(self)
            if kv.need_send_cache:
                self._sender = KvSender(self, self._endpoint)
            else:
                self._receiver = KvReceiver(self, self._endpoint)

    def _supported_abilities(self, kv: kv_config.KvConfig) -> frozenset[str]:
        supported = _ABILITIES | media.supported_kinds(self.llm)
        if self.context.stage.custom_process_input_func:
            supported -= abilities.MEDIA | {"prompts"}
        if kv.transfers:
            supported -= abilities.MEDIA | {"n", "echo"}
        criteria = kv.kv_transfer_criteria
        if kv.need_send_cache and not (criteria and criteria.type == "prefill_finished"):
            supported -= _SINGLE_STAGE_ABILITIES
        return supported

    def vllm_arguments(self) -> Json:
        arguments = super().vllm_arguments()
        arguments |= rendering.structured_outputs_arguments(arguments)
        if self._endpoint:
            arguments |= self._endpoint.vllm_arguments()
        return arguments

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        params: Json = {"sampling": {"max_tokens": 2}}
        if self._renderer.has_template():
            return params | {"messages": [{"role": "user", "content": ["Hello."]}]}, []
        return params | {"prompts": ["Hello."], "echo": False}, []

    def admit(self, params: Json) -> None:
        self._renderer.admit(params)
        requested = _requested_sampling(params)
        self.sampling(requested)
        max_tokens = requested.get("max_tokens", 1)
        limit = self.llm.model_config.max_model_len
        if max_tokens >= limit:
            message = f"The prompt and {max_tokens} more tokens do not fit in the model's context of {limit}."
            raise RequestError(message, param="max_tokens")

    def resumption(self, params: Json) -> resuming.Way | str:
        if self._sender:
            return (
                resuming.Way.REPEAT
                if self._sender.only_prefills
                else "transfers its KV cache in the middle of a completion"
            )
        if params.get("echo"):
            return "cannot resume a completion that has 'echo'"
        return super().resumption(params)

    async def take_up(self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past) -> _Stream:
        request = self._renderer.build_request(params)
        emitted: _EmittedByChoice = collections.defaultdict(list)
        for chunk in past.said:
            emitted[chunk.meta.get("index", 0)].append(chunk)
        if self._receiver and not warmup.is_running():
            streams = [await self._receiver_stream(self._receiver, params, request, inputs, emitted[0])]
        elif "prompts" in params:
            streams = await self._completion_streams(params, rendering.sampling_overrides(request), emitted)
        else:
            streams = await self._chat_streams(params, request, inputs, emitted)
        streams = [continuation.skip(len(emitted[index]), stream) for index, stream in enumerate(streams)]
        async with contextlib.aclosing(choices.merge(streams, params.get("n", 1))) as chunks:
            async for chunk in chunks:
                yield chunk

    async def _chat_streams(
        self, params: Json, request: Any, inputs: AsyncIterator[Chunk], emitted: _EmittedByChoice
    ) -> list[_Stream]:
        """Return a stream for each choice of a chat completion."""
        ar_prompt = await self._read_prompt(params, inputs)
        prompt, overrides = await self._render(ar_prompt, params, request)
        tokens = prompt["prompt_token_ids"]
        if self._sender and not warmup.is_running():
            return [self._sender.generate(ArPrompt(token_ids=tokens, sampling=overrides), params["sampling"])]
        options = self._renderer.reasoning_options(request, prompt)
        shared_sampling = self.sampling(params["sampling"] | overrides)
        streams = []
        for index, sampling in enumerate(choices.sampling_for_each(shared_sampling, params.get("n", 1))):
            stream = continuation.generate(self, prompt, sampling, emitted[index], **options)
            streams.append(self._with_parser(stream, params, request, tokens))
        return streams

    async def _read_prompt(self, params: Json, inputs: AsyncIterator[Chunk]) -> ArPrompt:
        """Return the prompt builder's prompt, or else the messages with their transcripts and files."""
        builder = self.context.stage.custom_process_input_func
        if builder is None or warmup.is_running():
            return ArPrompt(messages=await transcripts.fill(params["messages"], inputs))
        match [prompt async for prompt in inputs]:
            case [ArPrompt() as prompt]:
                return prompt
            case chunks:
                kinds = ", ".join(type(chunk).__name__ for chunk in chunks[:3]) or "nothing"
                raise RequestError(f"A chat takes one ArPrompt, but {builder} gave {kinds}.", 500)

    async def _render(self, ar_prompt: ArPrompt, params: Json, request: Any) -> rendering.RenderedPrompt:
        if ar_prompt.messages is not None and ar_prompt.token_ids is None:
            max_tokens = (params["sampling"] | ar_prompt.sampling).get("max_tokens") or 1
            prompt, overrides = await self._renderer.render(request, ar_prompt.messages, max_tokens)
            self.check_prompt(prompt, max_tokens, "messages")
        elif unusable := params.keys() & {"tools", *rendering.TEMPLATE_FIELDS}:
            field = min(unusable)
            message = f"The field {field!r} cannot be used: this model's prompts have no chat template."
            raise RequestError(message, param=field)
        else:
            prompt, _ = await self.prepare(ar_prompt, params["sampling"])
            overrides = rendering.sampling_overrides(request)
        return rendering.RenderedPrompt(prompt, overrides | ar_prompt.sampling)

    async def _completion_streams(
        self, params: Json, overrides: Json, emitted: _EmittedByChoice
    ) -> list[_Stream]:
        """Return a stream for each choice of each prompt of a text completion."""
        streams: list[_Stream] = []
        requested = _requested_sampling(params)
        prompt_only = params["sampling"].get("max_tokens") == 0
        for text_or_tokens in params["prompts"]:
            if isinstance(text_or_tokens, str):
                ar_prompt = ArPrompt(text_or_tokens, sampling=overrides)
            else:
                ar_prompt = ArPrompt(token_ids=text_or_tokens, sampling=overrides)
            prompt, shared_sampling = await self.prepare(ar_prompt, requested, "prompt")
            if self._sender and not warmup.is_running():
                return [self._sender.generate(ar_prompt, requested)]
            echo = None
            if params["echo"]:
                echo = ar_prompt.text or await asyncio.to_thread(self.tokenizer.decode, ar_prompt.token_ids)
            for sampling in choices.sampling_for_each(shared_sampling, params.get("n", 1)):
                earlier_chunks = emitted[len(streams)]
                if earlier_chunks and not prompt_only:
                    streams.append(continuation.generate(self, prompt, sampling, earlier_chunks))
                else:
                    streams.append(choices.generate_with_echo(self, prompt, sampling, echo, prompt_only))
        return streams

    async def _receiver_stream(
        self,
        receiver: KvReceiver,
        params: Json,
        request: Any,
        inputs: AsyncIterator[Chunk],
        emitted: list[Chunk],
    ) -> _Stream:
        """Return the stream of a request that the previous stage hands over with its KV cache."""
        if "prompts" in params or self._renderer.new_parser(request) is None:
            return receiver.generate(params["sampling"], inputs, emitted)
        # The parser needs the prompt's tokens, which are in the first chunk.
        first = await anext(inputs, None)
        tokens = first.tensors["prompt"].tolist() if first else []
        stream = receiver.generate(params["sampling"], _prepend(first, inputs), emitted)
        return self._with_parser(stream, params, request, tokens)

    def _with_parser(self, stream: _Stream, params: Json, request: Any, prompt: Sequence[int]) -> _Stream:
        parser = self._renderer.new_parser(request)
        if parser is None:
            return stream
        return parsing.OutputParser(parser, request, prompt, params.get("stream", True)).run(stream)


def _requested_sampling(params: Json) -> Json:
    # A completion with `max_tokens: 0` only scores its prompt, but vLLM always generates a token.
    requested: Json = params["sampling"]
    return requested | {"max_tokens": 1} if requested.get("max_tokens") == 0 else requested


async def _prepend(first: Chunk | None, rest: AsyncIterator[Chunk]) -> AsyncIterator[Chunk]:
    if first:
        yield first
    async for chunk in rest:
        yield chunk
