"""The base classes of the vLLM engines: sampling parameters, tokenization and generation on `AsyncLLM`."""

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

SEED_MODULUS = 2**63

_TEMPLATE = ChatParams(chat_template_kwargs={"add_generation_prompt": True})
_FROM_JSON: dict[str, Callable[[Json], object]] = {
    "logit_bias": lambda biases: {int(token): bias for token, bias in biases.items()},
    "structured_outputs": lambda fields: StructuredOutputsParams(**fields),
}


class VllmEngine(Engine):
    """An engine that runs its model on vLLM's `AsyncLLM`."""

    task_defaults: Json = {}
    """Sampling parameters that suit the task, where the deploy spec sets none."""
    own_arguments: frozenset[str] = frozenset()
    """The engine arguments that this class reads itself, and that are not passed to vLLM."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        startup.check(context, self.vllm_arguments())
        self.folder = startup.fetch(context)
        self.llm = startup.start(context, self.folder, self.vllm_arguments())
        model_defaults = self.llm.model_config.get_diff_sampling_param()
        self._defaults = model_defaults | self.task_defaults | context.settings.default_sampling_params
        self.model_config = json.loads(self.llm.model_config.hf_config.to_json_string(use_diff=False))
        self.tokenizer = self.llm.tokenizer
        self._watch_steps()
        self._grammar_lock = asyncio.Lock()
        # vLLM's metrics cannot leave out single requests, so they are paused until the warm-up has ended.
        self._paused_stat_loggers: list[Any] = []
        if manager := self.llm.logger_manager:
            self._paused_stat_loggers = manager.stat_loggers
            manager.stat_loggers = []

    def _watch_steps(self) -> None:
        """Update `steps` and `concurrency` at each step of vLLM's engine core.

        A step that yields no chunk is progress too. When the KV cache is full, fewer than `max_num_seqs`
        requests run, so `concurrency` is lowered.
        """
        core = self.llm.engine_core
        get_output = core.get_output_async
        max_num_seqs = self.llm.vllm_config.scheduler_config.max_num_seqs
        self.concurrency = max_num_seqs

        async def get_and_count_output() -> Any:
            outputs = await get_output()
            self.steps += 1
            if stats := outputs.scheduler_stats:
                self.concurrency = max(1, stats.num_running_reqs) if stats.num_waiting_reqs else max_num_seqs
            return outputs

        core.get_output_async = get_and_count_output

    def vllm_arguments(self) -> Json:
        """Return the arguments with which vLLM is started."""
        own = {kv_config.KEY, *self.own_arguments}
        return {key: value for key, value in self.context.settings.engine_args.items() if key not in own}

    def sampling(self, requested: Json) -> SamplingParams:
        """Return a request's sampling parameters.

        In ascending precedence, they come from the model, the deploy spec, the request and the topology's
        constraints.
        """
        if requested.get("seed"):
            # vLLM takes a seed of -1 as no seed.
            requested = requested | {"seed": requested["seed"] % SEED_MODULUS}
        merged = {"max_tokens": None} | self._defaults | requested | self.context.stage.sampling_constraints
        with request_errors.as_bad_request():
            merged |= {key: read(merged[key]) for key, read in _FROM_JSON.items() if merged.get(key)}
            return SamplingParams(**merged, output_kind=RequestOutputKind.DELTA)

    def admit(self, params: Json) -> None:
        self.sampling(params.get("sampling", {}))

    async def prepare(
        self, prompt: prompts.ArPrompt, requested: Json, param: str | None = None
    ) -> tuple[Json, SamplingParams]:
        """Return the tokenized prompt and its sampling parameters. Reject a prompt that is too long."""
        requested = requested | prompt.sampling
        max_tokens = requested.get("max_tokens") or 1
        if prompt.messages is not None:
            param = "messages"
        tokenized = dict(await self._tokenize(prompt, max_tokens, param))
        self.check_prompt(tokenized, max_tokens, param)
        return tokenized, self.sampling(requested)

    def check_prompt(self, prompt: Json, max_tokens: int, param: str | None) -> None:
        """Reject a prompt that is too long with its media tokens, or has a token id that the model lacks.

        vLLM's renderer checks neither.
        """
        tokens = prompt["prompt_token_ids"]
        config = self.llm.model_config
        if len(tokens) + max_tokens > config.max_model_len:
            message = (
                f"The prompt's {len(tokens)} tokens and {max_tokens} more do not fit in the model's context "
                f"of {config.max_model_len}."
            )
            raise RequestError(message, param=param, code=request_errors.CONTEXT_LENGTH_EXCEEDED)
        highest_id = max(tokens, default=0)
        # Placeholders for media are never looked up, and may lie beyond the vocabulary.
        if not prompt.get("mm_placeholders") and highest_id >= config.get_vocab_size():
            raise RequestError(f"The model has no token {highest_id}.", param=param)

    async def _tokenize(self, prompt: prompts.ArPrompt, max_tokens: int, param: str | None) -> Any:
        with request_errors.as_bad_request(param):
            limits = TokenizeParams(
                max_total_tokens=self.llm.model_config.max_model_len,
                max_output_tokens=max_tokens,
                add_special_tokens=prompt.messages is None,
                max_total_tokens_param="max_model_len",
                max_output_tokens_param="max_tokens",
            )
            if prompt.token_ids is not None:
                plain: Json = {"prompt_token_ids": [int(token) for token in prompt.token_ids]}
            elif prompt.messages is None:
                plain = {"prompt": prompt.text}
            else:
                _, rendered = await self.llm.renderer.render_chat_async([prompt.messages], _TEMPLATE, limits)
                return rendered[0]
            rendered = await self.llm.renderer.render_cmpl_async([plain], limits)
            return rendered[0]

    async def run(
        self, prompt: Any, sampling: SamplingParams, **options: Any
    ) -> AsyncGenerator[RequestOutput, None]:
        """Yield vLLM's outputs. Closing this generator aborts the request inside vLLM."""
        if self._paused_stat_loggers and not warmup.is_running():
            self.llm.logger_manager.stat_loggers = self._paused_stat_loggers
            self._paused_stat_loggers = []
        if sampling.structured_outputs:
            # vLLM parses the grammar on the event loop, once for each choice. Let other tasks run between two
            # choices.
            async with self._grammar_lock:
                await asyncio.sleep(0)
        # One request may send several prompts to vLLM, and each needs its own id.
        vllm_request_id = f"{current_request.get_id()}-{uuid.uuid4().hex[:8]}"
        try:
            async with contextlib.aclosing(
                self.llm.generate(prompt, sampling, vllm_request_id, **options)
            ) as outputs:
                async for output in outputs:
                    if output.finished and output.outputs[0].finish_reason in ("error", "abort"):
                        raise request_errors.aborted_by_vllm(sampling)
                    yield output
        except VLLMClientError as error:
            param = getattr(error, "parameter", None) or request_errors.grammar_field(sampling)
            raise RequestError(str(error), param=param) from error
        except GracefulHTTPError as error:
            raise BusyError(str(error), retry_after=1) from error

    async def stream_chunks(
        self, prompt: Json, sampling: SamplingParams, **options: Any
    ) -> AsyncGenerator[Chunk, None]:
        """Yield a chunk for each of vLLM's steps, even if its tokens make no text yet."""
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
    """A vLLM engine whose requests can be resumed from their emitted chunks.

    A subclass implements only `take_up`. A new request is a resumed request with no emitted chunks.
    """

    def resumption(self, params: Json) -> resuming.Way | str:
        return resuming.Way.CONTINUE

    def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        return self.take_up(params, inputs, resuming.Past(resuming.EmittedChunks()))
