"""The exponential backoff of a batch of replicas that the API server has rejected.

The server may accept some objects of a batch and reject others. An immediate retry would create and delete
the accepted ones again and again.
"""

from collections.abc import Mapping
from datetime import datetime, timedelta
from typing import NamedTuple, TypeAlias

from omnistage_operator.issues import Issue

_FIRST_DELAY = timedelta(seconds=5)
_MAX_DELAY = timedelta(seconds=60)


class CreationBackoff(NamedTuple):
    """The last rejection of a batch, and how long to wait before the next attempt."""

    issue: Issue
    rejected_at: datetime
    delay: timedelta


CreationBackoffs: TypeAlias = dict[frozenset[str], CreationBackoff]
"""By the key of the batch."""


def after_rejection(issue: Issue, previous: CreationBackoff | None, now: datetime) -> CreationBackoff:
    """Return the backoff that follows a rejection. Its delay is twice the previous one, up to a limit."""
    delay = min(previous.delay * 2, _MAX_DELAY) if previous else _FIRST_DELAY
    return CreationBackoff(issue, now, delay)


def paused_batches(backoffs: Mapping[frozenset[str], CreationBackoff], now: datetime) -> set[frozenset[str]]:
    """Return the keys of the batches that must not be tried yet."""
    return {key for key, backoff in backoffs.items() if now < backoff.rejected_at + backoff.delay}
