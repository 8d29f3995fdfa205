"""Delays a chunk until the tokens that it was computed from have also arrived, over another connection.

Otherwise a client might hear words that are not yet in the journal. If the language model were then lost, its
next replica would sample different words.
"""

from collections.abc import Iterable

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams


class OrderedReceiver(streams.StreamReceiver):
    """A stream receiver that yields each chunk after its dependencies.

    If the stream fails, the delayed chunks are never read, so the next attempt produces them again.
    """

    def __init__(self, attempt_id: messages.AttemptId, senders: Iterable[int]) -> None:
        super().__init__(attempt_id, senders)
        self._delayed: list[tuple[int, Chunk, messages.Dependencies]] = []

    def mark_ended(self, sender: int) -> None:
        self._sources[sender].ended = True
        self._release_delayed()
        super().mark_ended(sender)

    def _add_chunk(self, sender: int, chunk: Chunk, dependencies: messages.Dependencies) -> None:
        if not self._delayed and self._have_arrived(dependencies):
            self._put((sender, chunk))
            return
        self._delayed.append((sender, chunk, dependencies))
        self._release_delayed()

    def _release_delayed(self) -> None:
        """Queue the chunks that are ready. A sender's dependencies only grow, so its chunks stay in order."""
        still_delayed = []
        for sender, chunk, dependencies in self._delayed:
            if self._have_arrived(dependencies):
                self._put((sender, chunk))
            else:
                still_delayed.append((sender, chunk, dependencies))
        self._delayed = still_delayed

    def _have_arrived(self, dependencies: messages.Dependencies) -> bool:
        for sender, count in dependencies.items():
            source = self._sources.get(sender)
            if source and source.received < count and not source.ended:
                return False
        return True
