"""The interface between a stage and the engine that runs its model."""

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
    """What an engine is given at startup: its stage's topology entry and deploy settings."""

    stage: wiring.GraphStage
    settings: wiring.StageSettings
    report: Callable[[str], None]
    """Publishes a progress message while the stage is starting."""
    graph: wiring.Graph | None = None
    """The whole pipeline. A stage always sets it. A test of a single engine may leave it out."""
    timeouts: Timeouts = field(default_factory=Timeouts)


class Engine(abc.ABC):
    """The base class of engines. An engine runs one stage's model, and turns input chunks into output chunks.

    The constructor loads the model, and may block. No other method may block.
    """

    model_config: Json = {}
    """The model's own configuration, for processors in this stage and in its input stages."""
    tokenizer: Any = None
    """The model's tokenizer, if it has one, for processors in this stage."""
    abilities: frozenset[str] = frozenset()
    """The optional features that the engine supports. A request that needs any other is rejected."""
    voice_names: Sequence[str] = ()
    """The voices that a request may name, for the gateway to list."""
    edits = True
    """Whether the engine takes input images. If not, the gateway does not offer the task `edit`."""
    concurrency: int | None = None
    """How many requests the engine can work on at once without queueing. None if that is not known."""
    steps = 0
    """A counter that shows progress to the stall watchdog.

    Increment it at each step that yields no chunk, or that work looks like a hang. Any thread may do so.
    """
    meter: Meter | None = None
    """The engine's own measure of its load.

    With a meter, only `steps` count as progress for the stall watchdog, and output chunks do not.
    """

    def __init__(self, context: Context) -> None:
        self.context = context

    @abc.abstractmethod
    def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        """Yield one request's output. Requests run concurrently, and an aborted one is cancelled."""

    def resumption(self, params: Json) -> resuming.Way | str:
        """Return how another replica can resume this request.

        If it cannot be resumed, return the reason as a string that completes "the stage NAME ...".
        """
        return "has an engine that does not support that"

    def take_up(
        self, params: Json, inputs: AsyncIterator[Chunk], past: resuming.Past
    ) -> AsyncGenerator[Chunk, None]:
        """Resume a request that another replica began, and yield the rest of its output.

        It is called instead of `generate` when `resumption` has returned CONTINUE or SEEK.
        """
        raise NotImplementedError

    def admit(self, params: Json) -> None:  # noqa: B027
        """Raise RequestError for a request that cannot be served, before any stage starts on it."""

    def hold(self, params: Json) -> contextlib.AbstractContextManager[object]:
        """Return a context manager that reserves what an admitted request needs, until the request ends."""
        return contextlib.nullcontext()

    def rehearsal(self) -> tuple[Json, list[Chunk]] | None:
        """Return the warm-up request, as its parameters and its input chunks, or None for no warm-up.

        The stage becomes ready only after this request has succeeded.
        """
        return None

    def rehearsals(self) -> list[tuple[Json, list[Chunk]]]:
        """Return all warm-up requests, which run concurrently. Override this method to have several."""
        rehearsal = self.rehearsal()
        return [rehearsal] if rehearsal else []

    def check(self) -> None:  # noqa: B027
        """Raise if the engine has failed for good. The stage then exits, and its pod restarts."""

    def close(self) -> None:  # noqa: B027
        """Stop whatever the engine started."""
