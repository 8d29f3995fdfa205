"""Step budgets limit the work of placement searches, and let another thread cancel them.

A step is one check of one pod against one node, or against a group of nodes that are alike. Steps are counted
in place of time, so that `plan` and the operator give up at the same point. Budgets nest like timeouts: a
step counts against every enclosing budget.
"""

import contextlib
import math
from collections.abc import Callable, Iterator
from contextvars import ContextVar
from dataclasses import dataclass

SEARCH_STEPS = 100_000
"""The most steps that one search may spend on backtracking."""

_PLAN_STEPS = 1_000_000
_PLAN_STEPS_PER_NODE = 1_000


class StepLimitError(Exception):
    """A search has run out of steps, so it is not known whether it has a solution."""


class SearchCancelledError(Exception):
    """A search was cancelled, because its result is not needed."""


@dataclass
class StepBudget:
    """A limit on the number of steps, and the number that have been spent."""

    limit: float
    is_cancelled: Callable[[], bool] | None = None
    spent: int = 0


_ACTIVE: ContextVar[tuple[StepBudget, ...]] = ContextVar("budgets", default=())


def plan_steps(nodes: int) -> int:
    """Return the most steps that all the searches of one plan may take together."""
    return _PLAN_STEPS + _PLAN_STEPS_PER_NODE * nodes


@contextlib.contextmanager
def limited(steps: float, is_cancelled: Callable[[], bool] | None = None) -> Iterator[StepBudget]:
    """Limit the searches in this context to `steps`, and cancel them once `is_cancelled` returns True."""
    budget = StepBudget(steps, is_cancelled)
    token = _ACTIVE.set((*_ACTIVE.get(), budget))
    try:
        yield budget
    finally:
        _ACTIVE.reset(token)


def remaining() -> float:
    """Return how many more steps the enclosing budgets allow."""
    return min((budget.limit - budget.spent for budget in _ACTIVE.get()), default=math.inf)


def spend(steps: int) -> None:
    """Count the steps, or raise SearchCancelledError or StepLimitError if they may not be taken."""
    budgets = _ACTIVE.get()
    for budget in budgets:
        if budget.is_cancelled and budget.is_cancelled():
            raise SearchCancelledError
        if budget.spent + steps > budget.limit:
            raise StepLimitError
    for budget in budgets:
        budget.spent += steps
