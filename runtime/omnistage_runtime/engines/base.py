"""The contract between a stage and its model."""

import abc
import contextlib
from collections.abc import AsyncGenerator, AsyncIterator, Callable, Sequence
from dataclasses import dataclass, field
from typing import Any

from omnistage_api import Json, wiring
from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime import resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.meters import Meter


@dataclass(frozen=True)
class Context:
    stage: wiring.GraphStage
    settings: wiring.StageSettings
    report: Callable[[str], None]
    """Tells whoever waits for the stage what it is doing now."""
    graph: wiring.Graph | None = None
    """The whole pipeline. A stage always gives it; a test of one engine need not."""
    timeouts: Timeouts = field(default_factory=Timeouts)


class Engine(abc.ABC):
    """The constructor loads the model, and may block. Nothing that runs after it may."""

    model_config: Json = {}
    """The model's own configuration, for processors in this stage and in those that feed it."""
    tokenizer: Any = None
    """The model's tokenizer, if it has one, for processors in this stage."""
    abilities: frozenset[str] = frozenset()
    """What it honours beyond the plain contract. A request that needs anything else is refused."""
    voice_names: Sequence[str] = ()
    """The voices that a request may name, for the gateway to list."""
    edits = True
    """False if it draws only from a prompt, so that the gateway does not offer the task `edit`."""
    concurrency: int | None = None
    """How many requests it works on at once, with none waiting for a turn. None if that is not known."""
    steps = 0
    """Raise it, from any thread, at each step of work that gives no chunk, or that work passes for a hang."""
    meter: Meter | None = None
    """Its own account of its work. Only `steps` then count as progress, and its chunks do not."""

    def __init__(self, context: Context) -> None:
        self.context = context

    @abc.abstractmethod
    def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        """One request's output. Requests run side by side, and an aborted one is cancelled."""

    def resumption(self, params: Json) -> resuming.Way | str:
        """How another replica could take this request up; or why not, in words to follow the stage's name."""
        return "has an engine that does not support that"

    def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past
    ) -> AsyncGenerator[Chunk, None]:
        """The rest of a request's output, for the ways CONTINUE and SEEK."""
        raise NotImplementedError

    def admit(self, params: Json) -> None:  # noqa: B027
        """Raise RequestError for a request that cannot be served, before any stage starts on it."""

    def hold(self, params: Json) -> contextlib.AbstractContextManager[object]:
        """Reserves what an admitted request will need. It is left however the request ends."""
        return contextlib.nullcontext()

    def rehearsal(self) -> tuple[Json, list[Chunk]] | None:
        """The parameters and input of a request to run before the stage turns ready."""
        return None

    def rehearsals(self) -> list[tuple[Json, list[Chunk]]]:
        """For an engine that needs several. They run side by side."""
        return [rehearsal] if (rehearsal := self.rehearsal()) else []

    def check(self) -> None:  # noqa: B027
        """Raise if the engine can no longer serve. The stage then exits, and its pod restarts."""

    def close(self) -> None:  # noqa: B027
        """Stop whatever the engine started."""
