"""Joins several samples' calls of a transformer into one, and parts its output again.

Samples need not agree on their prompt, seed, guidance, number of steps, or the step that they have reached.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

Arguments: TypeAlias = dict[str, Any]


def fit(rows: Sequence[str], one: Arguments, other: Arguments) -> bool:
    """Whether two calls can be joined: their `rows` stack, and every other argument is equal."""
    if one.keys() != other.keys() or one[rows[0]][0].shape != other[rows[0]][0].shape:
        return False
    return all((_stack if name in rows else _equal)(one[name], other[name]) for name in one)


def run(rows: Sequence[str], forward: Callable[..., Any], calls: Sequence[Arguments]) -> list[Any]:
    """Each call's output, as if it had been made alone."""
    if len(calls) == 1:
        return [forward(**calls[0])]
    (output,) = forward(**calls[0] | {name: _joined([call[name] for call in calls]) for name in rows})
    outputs, start = [], 0
    for call in calls:
        outputs.append((output[start : start + len(call[rows[0]])],))
        start += len(call[rows[0]])
    return outputs


def _stack(one: Any, other: Any) -> bool:
    """A model that takes its rows as a list pads and masks them itself."""
    return isinstance(one, list) or (one.shape[1:], one.dtype) == (other.shape[1:], other.dtype)


def _equal(one: Any, other: Any) -> bool:
    if torch.is_tensor(one) and torch.is_tensor(other):
        return bool(torch.equal(one, other))
    return one is other


def _joined(values: Sequence[Any]) -> Any:
    return [row for value in values for row in value] if isinstance(values[0], list) else torch.cat(values)
