"""The sampling and streaming fields that chat and completion requests share."""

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


def with_single_error(expected: str) -> WrapValidator:
    """Return a validator for a union that reports one error, "it must be `expected`".

    By default, pydantic reports an error for each member of the union.
    """

    def validate(given: Any, handler: ValidatorFunctionWrapHandler) -> Any:
        try:
            return handler(given)
        except ValidationError:
            raise ValueError(f"it must be {expected}") from None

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
    # vLLM's GPU worker supports up to 1,024 biases and 128 stop tokens, and raises beyond them.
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
        """Return the fields that the client set, under the names of vLLM's SamplingParams."""
        params = self.model_dump(include=set(SamplingFields.model_fields), exclude_none=True)
        if self.top_p == 0:
            # For OpenAI this means "only the most likely token". vLLM does not accept it.
            params |= {"top_p": 1, "top_k": 1}
        return params

    def sampling_needs(self, prefix: str = "") -> dict[str, str]:
        """Return the abilities that these values need of an engine, each with the path of its field."""
        return {
            name: prefix + name
            for name, neutral_value in abilities.SAMPLING.items()
            if getattr(self, name) not in (None, neutral_value)
        }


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
