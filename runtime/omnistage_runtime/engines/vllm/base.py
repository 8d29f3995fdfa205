"""What the vLLM engines share: starting `AsyncLLM` and putting prompts to it."""

import asyncio
import contextlib
import json
import uuid
from collections.abc import AsyncGenerator, AsyncIterator, Callable
from typing import Any

from vllm import RequestOutput, SamplingParams
from vllm.exceptions import GracefulHTTPError, VLLMClientError
from vllm.renderers import ChatParams, TokenizeParams
from vllm.sampling_params import RequestOutputKind, StructuredOutputsParams

from omnistage_api import Json
from omnistage_api.contract import kv_config
from omnistage_runtime import current_request, prompts, resuming, warmup
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.base import Context, Engine
from omnistage_runtime.engines.vllm import output_chunks, request_errors, startup
from omnistage_runtime.errors import BusyError, RequestError

SEEDS = 2**63

_TEMPLATE = ChatParams(chat_template_kwargs={"add_generation_prompt": True})
_FROM_JSON: dict[str, Callable[[Json], object]] = {
    "logit_bias": lambda biases: {int(token): bias for token, bias in biases.items()},
    "structured_outputs": lambda fields: StructuredOutputsParams(**fields),
}


class VllmEngine(Engine):
    task_defaults: Json = {}
    """Sampling parameters that suit the task, where the deploy spec sets none."""
    own_arguments: frozenset[str] = frozenset()
    """Engine arguments that are not for `AsyncLLM`."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        startup.check(context, self.arguments())
        self.folder = startup.fetch(context)
        self.llm = startup.start(context, self.folder, self.arguments())
        model_defaults = self.llm.model_config.get_diff_sampling_param()
        self._defaults = model_defaults | self.task_defaults | context.settings.default_sampling_params
        self.model_config = json.loads(self.llm.model_config.hf_config.to_json_string(use_diff=False))
        self.tokenizer = self.llm.tokenizer
        self._watch_steps()
        self._turn = asyncio.Lock()
        # vLLM counts by the step, not by the request. Synthetic requests all end before a client's can begin.
        self._muted: list[Any] = []
        if manager := self.llm.logger_manager:
            self._muted, manager.stat_loggers = manager.stat_loggers, []

    def _watch_steps(self) -> None:
        """A step that gives no chunk is progress too, and a full KV cache makes room for fewer requests."""
        core, most = self.llm.engine_core, self.llm.vllm_config.scheduler_config.max_num_seqs
        hear, self.concurrency = core.get_output_async, most

        async def heard() -> Any:
            outputs = await hear()
            self.steps += 1
            if stats := outputs.scheduler_stats:
                self.concurrency = max(1, stats.num_running_reqs) if stats.num_waiting_reqs else most
            return outputs

        core.get_output_async = heard

    def arguments(self) -> Json:
        """What vLLM is started with."""
        own = {kv_config.KEY, *self.own_arguments}
        return {key: value for key, value in self.context.settings.engine_args.items() if key not in own}

    def sampling(self, asked: Json) -> SamplingParams:
        """The model's defaults, then the deploy spec's, then the request's, then the topology's."""
        if asked.get("seed"):
            # To vLLM, a seed of -1 is none.
            asked = asked | {"seed": asked["seed"] % SEEDS}
        chosen = {"max_tokens": None} | self._defaults | asked | self.context.stage.sampling_constraints
        with request_errors.as_bad_request():
            chosen |= {key: read(chosen[key]) for key, read in _FROM_JSON.items() if chosen.get(key)}
            return SamplingParams(**chosen, output_kind=RequestOutputKind.DELTA)

    def admit(self, params: Json) -> None:
        self.sampling(params.get("sampling", {}))

    async def prepare(
        self, prompt: prompts.ArPrompt, asked: Json, param: str | None = None
    ) -> tuple[Json, SamplingParams]:
        """The arguments of `run` or `answer`. A prompt that leaves no room for its answer is refused."""
        asked = asked | prompt.sampling
        room, param = asked.get("max_tokens") or 1, param if prompt.messages is None else "messages"
        tokenized = dict(await self._tokenize(prompt, room, param))
        self.check_prompt(tokenized, room, param)
        return tokenized, self.sampling(asked)

    def check_prompt(self, prompt: Json, room: int, param: str | None) -> None:
        """What vLLM's renderer lets by: the tokens of media, and ids that only the tokenizer has."""
        tokens, config = prompt["prompt_token_ids"], self.llm.model_config
        if len(tokens) + room > config.max_model_len:
            message = (
                f"The prompt's {len(tokens)} tokens and {room} more do not fit in the model's context "
                f"of {config.max_model_len}."
            )
            raise RequestError(message, param=param, code=request_errors.CONTEXT_LENGTH_EXCEEDED)
        # A medium's placeholders are never looked up, and may lie beyond the vocabulary.
        if not prompt.get("mm_placeholders") and (last := max(tokens, default=0)) >= config.get_vocab_size():
            raise RequestError(f"The model has no token {last}.", param=param)

    async def _tokenize(self, prompt: prompts.ArPrompt, room: int, param: str | None) -> Any:
        with request_errors.as_bad_request(param):
            limits = TokenizeParams(
                max_total_tokens=self.llm.model_config.max_model_len,
                max_output_tokens=room,
                add_special_tokens=prompt.messages is None,
                max_total_tokens_param="max_model_len",
                max_output_tokens_param="max_tokens",
            )
            if prompt.token_ids is not None:
                plain: Json = {"prompt_token_ids": [int(token) for token in prompt.token_ids]}
            elif prompt.messages is None:
                plain = {"prompt": prompt.text}
            else:
                return (await self.llm.renderer.render_chat_async([prompt.messages], _TEMPLATE, limits))[1][0]
            return (await self.llm.renderer.render_cmpl_async([plain], limits))[0]

    async def run(
        self, prompt: Any, sampling: SamplingParams, **options: Any
    ) -> AsyncGenerator[RequestOutput, None]:
        """vLLM's outputs. Closing this generator aborts the request inside vLLM."""
        if self._muted and not warmup.is_running():
            self.llm.logger_manager.stat_loggers, self._muted = self._muted, []
        if sampling.structured_outputs:
            # vLLM reads a grammar on the event loop, for each choice anew. The loop must run between them.
            async with self._turn:
                await asyncio.sleep(0)
        # One request may put several prompts.
        name = f"{current_request.get_id()}-{uuid.uuid4().hex[:8]}"
        try:
            async with contextlib.aclosing(self.llm.generate(prompt, sampling, name, **options)) as outputs:
                async for output in outputs:
                    if output.finished and output.outputs[0].finish_reason in ("error", "abort"):
                        raise request_errors.given_up(sampling)
                    yield output
        except VLLMClientError as error:
            param = getattr(error, "parameter", None) or request_errors.grammar_field(sampling)
            raise RequestError(str(error), param=param) from error
        except GracefulHTTPError as error:
            raise BusyError(str(error), retry_after=1) from error

    async def stream_chunks(
        self, prompt: Json, sampling: SamplingParams, **options: Any
    ) -> AsyncGenerator[Chunk, None]:
        """A chunk for each of vLLM's steps, also for one whose tokens make no text yet."""
        generated = 0
        async with contextlib.aclosing(self.run(prompt, sampling, **options)) as outputs:
            async for output in outputs:
                generated += len(output.outputs[0].token_ids)
                yield output_chunks.as_chunk(output, len(prompt["prompt_token_ids"]), generated)

    def check(self) -> None:
        if self.llm.errored:
            raise RuntimeError("vLLM's engine core has died")

    def close(self) -> None:
        self.llm.shutdown()


class ContinuingEngine(VllmEngine):
    """Needs only `take_up`: a new request is one of which nothing has been said yet."""

    def resumption(self, params: Json) -> resuming.Way | str:
        return resuming.Way.CONTINUE

    def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        return self.take_up(params, inputs, resuming.Past(resuming.EmittedChunks()))
