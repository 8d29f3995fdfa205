"""The contract for processors, which adapt one stage's output to another stage's model.

There are three kinds, and a decorator for each:

    @processors.prompt    async generator (context, inputs)    runs in the stage that it builds prompts for
    @processors.chunks    async generator (context, outputs)   runs in the sender, once for each target
    @processors.payload   function (context, outputs)          runs in the sender, on its whole output
"""

from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import dataclass
from typing import Any, TypeAlias, TypeVar

from omnistage_api import Json, wiring
from omnistage_api.v1alpha1.topology import ProcessorKind
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.prompts import ArPrompt, DiffusionPrompt

_KIND = "omnistage_processor_kind"
_REPEATABLE = "omnistage_processor_repeatable"


@dataclass(frozen=True)
class Model:
    """A stage's model, as a processor sees it."""

    stage: wiring.GraphStage
    config: Json
    """The configuration that the stage's engine has loaded. For most models, it is their config.json."""

    def integer(self, path: str) -> int:
        """Return an integer from the config, by a path such as `talker_config.codec_eos_token_id`."""
        found: Any = self.config
        for key in path.split("."):
            found = found.get(key) if isinstance(found, dict) else None
        if type(found) is not int:
            raise RequestError(f"The config of the model {self.stage.model} has no whole number {path}.", 500)
        return found


@dataclass(frozen=True)
class Context:
    """What a processor is given with each request."""

    request_id: str
    params: Json
    """The request's parameters for the stage that the processor runs in."""
    own: Model
    """The model of the stage that the processor runs in."""
    target: Model
    """The model that will read the processor's output. For a prompt builder, that is `own`."""
    tokenizer: Any = None
    """The tokenizer of `own`, if it has one."""

    def token_id(self, token: str) -> int:
        """Return the id of one token in the vocabulary of `own`, for special tokens that no config names."""
        found = self.tokenizer.convert_tokens_to_ids(token) if self.tokenizer else None
        # For a token that it lacks, a tokenizer returns None or the id of its unknown token.
        if found is None or self.tokenizer.convert_ids_to_tokens(found) != token:
            raise RequestError(f"The model {self.own.stage.model} has no token {token}.", 500)
        return int(found)


PromptBuilder: TypeAlias = Callable[
    [Context, AsyncIterator[Chunk]], AsyncGenerator[ArPrompt | DiffusionPrompt, None]
]
ChunkProducer: TypeAlias = Callable[[Context, AsyncIterator[Chunk]], AsyncGenerator[Chunk, None]]
PayloadProducer: TypeAlias = Callable[[Context, Sequence[Chunk]], Chunk]

_Any = TypeVar("_Any", bound=Callable[..., object])
_Builder = TypeVar("_Builder", bound=PromptBuilder)
_Chunks = TypeVar("_Chunks", bound=ChunkProducer)
_Payload = TypeVar("_Payload", bound=PayloadProducer)


def prompt(function: _Builder) -> _Builder:
    """Mark a prompt builder: a function that turns a stage's input into prompts, usually a single one."""
    setattr(function, _KIND, "prompt")
    return function


def chunks(function: _Chunks) -> _Chunks:
    """Mark a streaming producer: a function that turns a stage's output into chunks for one target."""
    setattr(function, _KIND, "chunks")
    return function


def payload(function: _Payload) -> _Payload:
    """Mark a producer that turns a stage's whole output into one chunk for one target.

    It runs in a thread.
    """
    setattr(function, _KIND, "payload")
    return function


def repeatable(function: _Any) -> _Any:
    """Mark a processor as deterministic: it gives the same chunks for the same input.

    Resumption needs that.
    """
    setattr(function, _REPEATABLE, True)
    return function


def is_repeatable(function: object) -> bool:
    return getattr(function, _REPEATABLE, False)


def kind_of(function: object) -> ProcessorKind | None:
    """Return the kind that a decorator has given the function, or None if it has none."""
    return getattr(function, _KIND, None)
