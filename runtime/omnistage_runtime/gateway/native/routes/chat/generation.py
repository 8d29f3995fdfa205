"""The fields that chat and completion requests share: how to sample, and how to deliver."""

from typing import Annotated, Any

from pydantic import Field, ValidationError, ValidatorFunctionWrapHandler, WrapValidator, field_validator

from omnistage_api import Json
from omnistage_runtime import abilities
from omnistage_runtime.gateway.native.parsing import no_effect
from omnistage_runtime.gateway.native.parsing.request_model import ModelName, RequestModel

MAX_CHOICES = 128
MAX_LOGPROBS = 20
MAX_CHARACTERS = 8_000_000

TokenId = Annotated[int, Field(ge=0, lt=2**31)]
_Stop = Annotated[str, Field(min_length=1, max_length=1000)]
_Bias = dict[Annotated[str, Field(pattern=r"^[0-9]{1,9}$")], Annotated[float, Field(ge=-100, le=100)]]


def with_single_error(words: str) -> WrapValidator:
    """For a field with several shapes, where pydantic would complain of each in turn."""

    def validate(given: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(given)
        except ValidationError:
            raise ValueError(f"it must be {words}") from None

    return WrapValidator(validate)


class SamplingFields(RequestModel):
    """Sampling parameters, of a whole request or of one stage."""

    no_effect_fields = no_effect.SAMPLING

    max_tokens: int | None = Field(None, ge=1, lt=2**31)
    temperature: float | None = Field(None, ge=0, le=2)
    top_p: float | None = Field(None, ge=0, le=1)
    top_k: int | None = Field(None, ge=-1, lt=2**31)
    seed: int | None = Field(None, ge=-(2**63), lt=2**63)
    stop: list[_Stop] | None = Field(None, max_length=16)
    presence_penalty: float | None = Field(None, ge=-2, le=2)
    frequency_penalty: float | None = Field(None, ge=-2, le=2)
    # vLLM's GPU worker has room for 1,024 biases and 128 stop tokens, and raises beyond them.
    logit_bias: Annotated[_Bias, Field(max_length=1024)] | None = None
    stop_token_ids: list[TokenId] | None = Field(None, max_length=64)
    min_p: float | None = Field(None, ge=0, le=1)
    # It divides the logits, which must stay finite.
    repetition_penalty: float | None = Field(None, ge=0.01, le=100)
    min_tokens: int | None = Field(None, ge=0, lt=2**31)
    ignore_eos: bool | None = None
    include_stop_str_in_output: bool | None = None
    skip_special_tokens: bool | None = None

    @field_validator("stop", mode="before")
    @classmethod
    def _as_list(cls, stop: Any) -> Any:
        return [stop] if isinstance(stop, str) else stop

    def sampling(self) -> Json:
        """What the client set, under the names of vLLM's SamplingParams."""
        asked = self.model_dump(include=set(SamplingFields.model_fields), exclude_none=True)
        # OpenAI takes 0 for "the likeliest token only", and vLLM does not.
        return asked | {"top_p": 1, "top_k": 1} if self.top_p == 0 else asked

    def sampling_needs(self, prefix: str = "") -> dict[str, str]:
        idle = abilities.SAMPLING
        return {name: prefix + name for name in idle if getattr(self, name) not in (None, idle[name])}


class StreamOptions(RequestModel):
    """A request's `stream_options`."""

    no_effect_fields = no_effect.STREAM_OPTIONS

    include_usage: bool = False


class TextGenerationRequest(SamplingFields):
    """The fields that chat and completion requests share."""

    model: ModelName
    n: int = Field(1, ge=1, le=MAX_CHOICES)
    stream: bool = False
    stream_options: StreamOptions = StreamOptions()
    return_stage_metrics: bool = False
    sampling_params_list: list[SamplingFields] = Field([], max_length=64)
