"""All that the asking side keeps of a request, so that other replicas can take it up where it was."""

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

    def __init__(self, graph: wiring.Graph, emitters: Collection[int]) -> None:
        self._stages, self._emitters = graph.stages, emitters
        self._feeders: Mapping[int, list[int]] = {}
        self._said: dict[int, EmittedChunks] = {}
        self._inputs: dict[int, Mark | None] = {}
        """How far each of those stages had read when it last spoke."""
        self._cursors: dict[int, StreamCursor] = {}
        self._heard: collections.Counter[int] = collections.Counter()
        self.not_resumable_reason = ""
        """Why the request cannot be resumed, if it cannot."""

    @property
    def size(self) -> int:
        """The bytes of text that it keeps."""
        return sum(len(said.packed) for said in self._said.values())

    def open(self, terms: Collection[messages.Accepted], feeders: Mapping[int, list[int]]) -> None:
        """Every stage has accepted an attempt, and said how it can resume."""
        self._feeders = feeders
        for each in terms:
            if each.way is None:
                self.disable(each.sender, each.not_resumable_reason)
            elif each.way is Way.CONTINUE:
                self._said.setdefault(each.sender, EmittedChunks())
            elif each.sender in self._emitters:
                earlier = self._cursors.get(each.sender)
                name = self._stages[each.sender].model_stage
                self._cursors[each.sender] = StreamCursor(name, earlier.place if earlier else None)

    def record(self, stage_id: int, chunk: Chunk) -> bool:
        """Whether the chunk is for the client, who has not had it yet."""
        if self.not_resumable_reason:
            return stage_id in self._emitters
        if (said := self._said.get(stage_id)) is not None:
            said.add(chunk)
            self._inputs[stage_id] = chunk.mark
            if chunk.tensors or len(said.packed) > MAX_BYTES:
                self.disable(stage_id, f"has given tensors, or more than {MAX_BYTES >> 20} MiB of text")
        elif not self._cursors[stage_id].advance(chunk, chunk.mark):
            return False
        self._heard[stage_id] += 1
        return stage_id in self._emitters

    def check_end(self) -> None:
        for cursor in self._cursors.values():
            cursor.check_end()

    def clear(self) -> None:
        """For a request that is to start over."""
        self._said, self._inputs, self._cursors = {}, {}, {}

    def said(self, stage_id: int) -> bytes:
        return bytes(self._said[stage_id].packed) if stage_id in self._said else b""

    def marks(self) -> dict[int, Mark | None]:
        """Where each stage is to start. A stage's mark holds its feeder's, and so on up the pipeline."""
        marks = dict(self._inputs)
        for stage_id, cursor in self._cursors.items():
            mark: Mark | None = cursor.place
            while mark and mark.state is not None:
                marks[stage_id] = mark
                stage_id, mark = self._feeders[stage_id][0], mark.after
        return marks

    def hears(self, stage_id: int) -> bool:
        return stage_id in self._emitters or stage_id in self._said

    def progress(self, stage_id: int) -> int:
        """How much has come of the stage's work. Another stage's headway is no sign that this one is well."""
        if self.hears(stage_id):
            return self._heard[stage_id]
        return sum(self.progress(each) for each, fed in self._feeders.items() if stage_id in fed)

    def disable(self, stage_id: int, why: str) -> None:
        """Keep nothing from now on. `why` reads on from the stage's name."""
        self.not_resumable_reason = (
            self.not_resumable_reason or f"the stage {self._stages[stage_id].model_stage} {why}"
        )
        self.clear()
