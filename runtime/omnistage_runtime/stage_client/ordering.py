"""Keeps a chunk back until the tokens that it was made of have arrived too, which come on another link.

Otherwise a client might hear words that the journal lacks, and the next replica would sample different ones.
"""

from collections.abc import Iterable

from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages, streams


class OrderedReceiver(streams.StreamReceiver):
    """What is still kept back when it fails is never read, and so the next attempt makes it again."""

    def __init__(self, attempt_id: messages.AttemptId, senders: Iterable[int]) -> None:
        super().__init__(attempt_id, senders)
        self._early: list[tuple[int, Chunk, messages.Dependencies]] = []

    def excuse(self, sender: int) -> None:
        self._sources[sender].ended = True
        self._release()
        super().excuse(sender)

    def _take(self, sender: int, chunk: Chunk, dependencies: messages.Dependencies) -> None:
        if not self._early and self._has(dependencies):
            self._put((sender, chunk))
            return
        self._early.append((sender, chunk, dependencies))
        self._release()

    def _release(self) -> None:
        """A sender's basis only grows, so its chunks keep their order."""
        early, self._early = self._early, []
        for sender, chunk, dependencies in early:
            if self._has(dependencies):
                self._put((sender, chunk))
            else:
                self._early.append((sender, chunk, dependencies))

    def _has(self, dependencies: messages.Dependencies) -> bool:
        for sender, count in dependencies.items():
            if (source := self._sources.get(sender)) and source.received < count and not source.ended:
                return False
        return True
