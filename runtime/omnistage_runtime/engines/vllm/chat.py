"""A conversation or a plain prompt in, the answer out, token by token.

With `omni_kv_config`, two stages of this engine share that work; see `kv`.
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
from omnistage_runtime.engines.vllm import base, continuation, media, parsing, rendering
from omnistage_runtime.engines.vllm import choices as vllm_choices
from omnistage_runtime.engines.vllm.kv_transfer import endpoint, receiver, sender
from omnistage_runtime.errors import RequestError
from omnistage_runtime.processors import transcripts
from omnistage_runtime.prompts import ArPrompt

_Chunks: TypeAlias = AsyncGenerator[Chunk, None]
# The chunks that an earlier attempt gave of each choice.
_Said: TypeAlias = collections.defaultdict[int, list[Chunk]]

# These need one stage to write the whole answer.
_UNDIVIDED = frozenset({"tools", "response_format", "logprobs"})
_ABILITIES = _UNDIVIDED | rendering.TEMPLATE | {*abilities.SAMPLING, "prompts", "n", "echo"}


class ChatEngine(base.ContinuingEngine):
    own_arguments = frozenset(rendering.ChatOptions.model_fields)

    _sender: sender.KvSender | None = None
    _receiver: receiver.KvReceiver | None = None

    def __init__(self, context: Context) -> None:
        config = kv_config.from_engine_args(context.settings.engine_args)
        options = rendering.read_options(context.settings.engine_args)
        self._endpoint = endpoint.KvEndpoint(context) if config.transfers else None
        media.install()
        super().__init__(context)
        self._serving = rendering.ChatRenderer(self.llm, options)
        self.abilities = self._abilities(config)
        if self._endpoint:
            self._endpoint.read_layout(self)
            if config.need_send_cache:
                self._sender = sender.KvSender(self, self._endpoint)
            else:
                self._receiver = receiver.KvReceiver(self, self._endpoint)

    def _abilities(self, config: kv_config.KvConfig) -> frozenset[str]:
        able = _ABILITIES | media.kinds(self.llm)
        if self.context.stage.custom_process_input_func:
            able -= abilities.MEDIA | {"prompts"}
        if config.transfers:
            able -= abilities.MEDIA | {"n", "echo"}
        criteria = config.kv_transfer_criteria
        if config.need_send_cache and not (criteria and criteria.type == "prefill_finished"):
            able -= _UNDIVIDED
        return able

    def arguments(self) -> Json:
        given = super().arguments()
        return given | rendering.grammars(given) | (self._endpoint.arguments() if self._endpoint else {})

    def rehearsal(self) -> tuple[Json, list[Chunk]]:
        chat = {"messages": [{"role": "user", "content": ["Hello."]}]}
        asked = chat if self._serving.has_template() else {"prompts": ["Hello."], "echo": False}
        return {**asked, "sampling": {"max_tokens": 2}}, []

    def admit(self, params: Json) -> None:
        self._serving.admit(params)
        self.sampling(asked := _asked(params))
        wanted, context = asked.get("max_tokens", 1), self.llm.model_config.max_model_len
        if wanted >= context:
            message = f"The prompt and {wanted} more tokens do not fit in the model's context of {context}."
            raise RequestError(message, param="max_tokens")

    def resumption(self, params: Json) -> resuming.Way | str:
        if self._sender:
            return resuming.Way.REPEAT if self._sender.only_prefills else "hands over in mid-answer"
        if params.get("echo"):
            return "cannot go on with a completion that has 'echo'"
        return super().resumption(params)

    async def take_up(self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past) -> _Chunks:
        request, said = self._serving.request(params), collections.defaultdict[int, list[Chunk]](list)
        for chunk in past.said:
            said[chunk.meta.get("index", 0)].append(chunk)
        if self._receiver and not warmup.is_running():
            choices = [await self._take_over(self._receiver, params, request, inputs, said[0])]
        elif "prompts" in params:
            choices = await self._complete(params, rendering.constraints(request), said)
        else:
            choices = await self._chat(params, request, inputs, said)
        choices = [continuation.after(len(said[index]), each) for index, each in enumerate(choices)]
        async with contextlib.aclosing(vllm_choices.merged(choices, params.get("n", 1))) as outputs:
            async for chunk in outputs:
                yield chunk

    async def _chat(
        self, params: Json, request: Any, inputs: AsyncIterator[Chunk], said: _Said
    ) -> list[_Chunks]:
        built, asked = await self._built(params, inputs), params["sampling"]
        prompt, own = await self._render(built, params, request)
        tokens = prompt["prompt_token_ids"]
        if self._sender and not warmup.is_running():
            return [self._sender.generate(ArPrompt(token_ids=tokens, sampling=own), asked)]
        options = self._serving.reasoning(request, prompt)
        samplings = vllm_choices.samplings(self.sampling(asked | own), params.get("n", 1))
        return [
            self._parsed(continuation.answer(self, prompt, each, said[n], **options), params, request, tokens)
            for n, each in enumerate(samplings)
        ]

    async def _built(self, params: Json, inputs: AsyncIterator[Chunk]) -> ArPrompt:
        builder = self.context.stage.custom_process_input_func
        if builder is None or warmup.is_running():
            return ArPrompt(messages=await transcripts.fill(params["messages"], inputs))
        match [prompt async for prompt in inputs]:
            case [ArPrompt() as prompt]:
                return prompt
            case built:
                kinds = ", ".join(type(each).__name__ for each in built[:3]) or "nothing"
                raise RequestError(f"A chat takes one ArPrompt, but {builder} gave {kinds}.", 500)

    async def _render(self, built: ArPrompt, params: Json, request: Any) -> rendering.RenderedPrompt:
        if built.messages is not None and built.token_ids is None:
            room = (params["sampling"] | built.sampling).get("max_tokens") or 1
            prompt, constraints = await self._serving.render(request, built.messages, room)
            self.check_prompt(prompt, room, "messages")
        elif unread := params.keys() & {"tools", *rendering.TEMPLATE}:
            message = f"The field {min(unread)!r} cannot be used: this model's prompts have no chat template."
            raise RequestError(message, param=min(unread))
        else:
            prompt, _ = await self.prepare(built, params["sampling"])
            constraints = rendering.constraints(request)
        return rendering.RenderedPrompt(prompt, constraints | built.sampling)

    async def _complete(self, params: Json, constraints: Json, said: _Said) -> list[_Chunks]:
        choices: list[_Chunks] = []
        asked, silent = _asked(params), params["sampling"].get("max_tokens") == 0
        for given in params["prompts"]:
            text, tokens = (given, None) if isinstance(given, str) else ("", given)
            built = ArPrompt(text, token_ids=tokens, sampling=constraints)
            prompt, first = await self.prepare(built, asked, "prompt")
            if self._sender and not warmup.is_running():
                return [self._sender.generate(built, asked)]
            echo = (
                (text or await asyncio.to_thread(self.tokenizer.decode, tokens)) if params["echo"] else None
            )
            for sampling in vllm_choices.samplings(first, params.get("n", 1)):
                if (begun := said[len(choices)]) and not silent:
                    choices.append(continuation.answer(self, prompt, sampling, begun))
                else:
                    choices.append(vllm_choices.echoed(self, prompt, sampling, echo, silent))
        return choices

    async def _take_over(
        self,
        taker: receiver.KvReceiver,
        params: Json,
        request: Any,
        inputs: AsyncIterator[Chunk],
        said: list[Chunk],
    ) -> _Chunks:
        if "prompts" in params or self._serving.parser(request) is None:
            return taker.generate(params["sampling"], inputs, said)
        head = await anext(inputs, None)
        tokens = head.tensors["prompt"].tolist() if head else []
        answer = taker.generate(params["sampling"], _after(head, inputs), said)
        return self._parsed(answer, params, request, tokens)

    def _parsed(self, chunks: _Chunks, params: Json, request: Any, prompt: Sequence[int]) -> _Chunks:
        if (parser := self._serving.parser(request)) is None:
            return chunks
        return parsing.OutputParser(parser, request, prompt, params.get("stream", True)).run(chunks)


def _asked(params: Json) -> Json:
    """A completion may only want its prompt scored, but vLLM always makes a token."""
    asked: Json = params["sampling"]
    return asked | {"max_tokens": 1} if asked.get("max_tokens") == 0 else asked


async def _after(head: Chunk | None, rest: AsyncIterator[Chunk]) -> AsyncIterator[Chunk]:
    if head:
        yield head
    async for chunk in rest:
        yield chunk
