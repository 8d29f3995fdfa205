"""The record of a request's progress, from which other replicas can resume the request."""

import collections
from collections.abc import Collection, Mapping

from omnistage_api import wiring
from omnistage_runtime.chunks import Chunk, Mark
from omnistage_runtime.connectors import messages
from omnistage_runtime.resuming import EmittedChunks, StreamCursor, Way

# Twenty minutes of a codec language model's tokens take about 2 MiB.
MAX_BYTES = 16 << 20


class Journal:
    """What each stage of one request has produced so far, and where each would resume."""

    def __init__(self, graph: wiring.Graph, output_stages: Collection[int]) -> None:
        """`output_stages` are the stages whose output goes to the client."""
        self._stages = graph.stages
        self._output_stages = output_stages
        self._input_sources: Mapping[int, list[int]] = {}
        # For each stage that resumes by CONTINUE: its chunks, and how much input it had read at its last
        # chunk.
        self._emitted: dict[int, EmittedChunks] = {}
        self._input_marks: dict[int, Mark | None] = {}
        # For the other output stages: the client's position in their output.
        self._cursors: dict[int, StreamCursor] = {}
        self._chunk_counts: collections.Counter[int] = collections.Counter()
        self.not_resumable_reason = ""
        """Why the request cannot be resumed, if it cannot."""

    @property
    def size(self) -> int:
        """The number of bytes of recorded chunks."""
        return sum(len(emitted.packed) for emitted in self._emitted.values())

    def begin_attempt(
        self, acceptances: Collection[messages.Accepted], input_sources: Mapping[int, list[int]]
    ) -> None:
        """Prepare to record an attempt, now that every stage has said how it can resume."""
        self._input_sources = input_sources
        for acceptance in acceptances:
            stage_id = acceptance.sender
            if acceptance.way is None:
                self.disable(stage_id, acceptance.not_resumable_reason)
            elif acceptance.way is Way.CONTINUE:
                self._emitted.setdefault(stage_id, EmittedChunks())
            elif stage_id in self._output_stages:
                earlier = self._cursors.get(stage_id)
                name = self._stages[stage_id].model_stage
                self._cursors[stage_id] = StreamCursor(name, earlier.position if earlier else None)

    def record(self, stage_id: int, chunk: Chunk) -> bool:
        """Record a chunk, and return whether to send it to the client.

        That is so if it comes from an output stage, and is not a repetition of an earlier attempt's chunk.
        """
        if self.not_resumable_reason:
            return stage_id in self._output_stages
        emitted = self._emitted.get(stage_id)
        if emitted is not None:
            emitted.add(chunk)
            self._input_marks[stage_id] = chunk.mark
            if chunk.tensors or len(emitted.packed) > MAX_BYTES:
                self.disable(stage_id, f"has given tensors, or more than {MAX_BYTES >> 20} MiB of text")
        elif not self._cursors[stage_id].advance(chunk, chunk.mark):
            return False
        self._chunk_counts[stage_id] += 1
        return stage_id in self._output_stages

    def check_end(self) -> None:
        """Raise MismatchError if a resumed stream has ended before the point that it had reached earlier."""
        for cursor in self._cursors.values():
            cursor.check_end()

    def clear(self) -> None:
        """Forget what has been recorded, so that the next attempt starts from the beginning."""
        self._emitted = {}
        self._input_marks = {}
        self._cursors = {}

    def packed_chunks(self, stage_id: int) -> bytes:
        """Return the stage's recorded chunks, for its next `Announce`."""
        return bytes(self._emitted[stage_id].packed) if stage_id in self._emitted else b""

    def marks(self) -> dict[int, Mark | None]:
        """Return the mark from which each stage is to resume.

        A stage's mark holds the mark of its upstream stage in `after`, so this follows those links.
        """
        marks = dict(self._input_marks)
        for stage_id, cursor in self._cursors.items():
            mark: Mark | None = cursor.position
            while mark and mark.state is not None:
                marks[stage_id] = mark
                stage_id = self._input_sources[stage_id][0]
                mark = mark.after
        return marks

    def receives_from(self, stage_id: int) -> bool:
        """Return whether the stage sends its chunks to the gateway."""
        return stage_id in self._output_stages or stage_id in self._emitted

    def progress(self, stage_id: int) -> int:
        """Return how many new chunks have come from the stage, directly or through its downstream stages.

        It is counted by stage, because another stage's progress does not show that this one is healthy.
        """
        if self.receives_from(stage_id):
            return self._chunk_counts[stage_id]
        targets = [target for target, sources in self._input_sources.items() if stage_id in sources]
        return sum(self.progress(target) for target in targets)

    def disable(self, stage_id: int, why: str) -> None:
        """Mark the request as not resumable, and drop what was recorded.

        `why` completes a sentence that starts with the stage's name.
        """
        if not self.not_resumable_reason:
            self.not_resumable_reason = f"the stage {self._stages[stage_id].model_stage} {why}"
        self.clear()
