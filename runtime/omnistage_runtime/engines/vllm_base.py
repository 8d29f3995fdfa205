"""What the vLLM engines share: starting `AsyncLLM`, choosing sampling parameters, and reading its errors."""

import contextlib
import dataclasses
import uuid
from collections.abc import AsyncGenerator, Iterator
from pathlib import Path
from typing import Any

from vllm import AsyncEngineArgs, RequestOutput, SamplingParams
from vllm.exceptions import VLLMClientError
from vllm.sampling_params import RequestOutputKind
from vllm.v1.engine.async_llm import AsyncLLM

from omnistage_api import Json, errors
from omnistage_runtime.engines import weights
from omnistage_runtime.engines.base import Context, Engine
from omnistage_runtime.errors import RequestError, StartError

_FILES = ("*.safetensors", "*.json", "*.txt", "*.model", "*.jinja", "*.tiktoken", "*.py")
_OLDER_WEIGHTS = ("*.bin", "*.pt")


class VllmEngine(Engine):
    task_defaults: Json = {}
    """Sampling parameters that suit the task, where the deploy spec sets none."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        settings = context.settings
        _refuse_unknown("engine argument", settings.engine_args, _engine_arguments())
        fixed = settings.default_sampling_params | context.stage.sampling_constraints
        _refuse_unknown("sampling parameter", fixed, set(SamplingParams.__struct_fields__))
        folder = _fetch(context)
        context.report(f"loading {context.stage.model}")
        arguments = {"model": str(folder), "served_model_name": context.stage.model} | settings.engine_args
        self.llm = AsyncLLM.from_engine_args(AsyncEngineArgs(**arguments))
        model_defaults = self.llm.model_config.get_diff_sampling_param()
        self._defaults = model_defaults | self.task_defaults | settings.default_sampling_params

    def sampling(self, asked: Json) -> SamplingParams:
        """The model's defaults, then the deploy spec's, then the request's, then the topology's."""
        chosen = {"max_tokens": None} | self._defaults | asked | self.context.stage.sampling_constraints
        with as_bad_request():
            return SamplingParams(**chosen, output_kind=RequestOutputKind.DELTA)

    def admit(self, params: Json) -> None:
        self.sampling(params.get("sampling", {}))

    async def run(self, prompt: Any, sampling: SamplingParams) -> AsyncGenerator[RequestOutput, None]:
        """vLLM's outputs. Closing this generator aborts the request inside vLLM."""
        try:
            async with contextlib.aclosing(self.llm.generate(prompt, sampling, uuid.uuid4().hex)) as outputs:
                async for output in outputs:
                    yield output
        except VLLMClientError as error:
            raise RequestError(str(error)) from error

    def check(self) -> None:
        if self.llm.errored:
            raise RuntimeError("vLLM's engine core has died")

    def close(self) -> None:
        self.llm.shutdown()


@contextlib.contextmanager
def as_bad_request(param: str | None = None) -> Iterator[None]:
    """Around calls that only check or convert what the client sent."""
    try:
        yield
    except (VLLMClientError, ValueError) as error:
        raise RequestError(str(error), param=param) from error


def _fetch(context: Context) -> Path:
    folder = weights.fetch(context, _FILES)
    return folder if any(folder.glob("*.safetensors")) else weights.fetch(context, _OLDER_WEIGHTS)


def _engine_arguments() -> set[str]:
    return {field.name for field in dataclasses.fields(AsyncEngineArgs)}


def _refuse_unknown(what: str, given: Json, known: set[str]) -> None:
    for key in sorted(given.keys() - known):
        remedy = errors.likely(key, known) or "remove it from the manifest"
        raise StartError(f"vLLM has no {what} {key!r}; {remedy}")
