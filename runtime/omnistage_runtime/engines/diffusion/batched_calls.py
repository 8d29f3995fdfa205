"""Merges several samples' calls of a transformer into one batch, and splits its output again.

The samples may differ in their prompt, seed, guidance, number of steps and current step.
`batched` always names the arguments that have one row for each sample, with the latents first.
"""

from collections.abc import Callable, Sequence
from typing import Any, TypeAlias

import torch

CallArguments: TypeAlias = dict[str, Any]


def can_merge(batched: Sequence[str], one: CallArguments, other: CallArguments) -> bool:
    """Return whether the batched arguments of two calls can be stacked, and all the others are equal."""
    latents = batched[0]
    if one.keys() != other.keys() or one[latents][0].shape != other[latents][0].shape:
        return False
    for name in one:
        is_compatible = _can_stack if name in batched else _is_equal
        if not is_compatible(one[name], other[name]):
            return False
    return True


def run_merged(
    batched: Sequence[str], forward: Callable[..., Any], calls: Sequence[CallArguments]
) -> list[Any]:
    """Make the calls in one forward pass. Return the output that each would have had alone."""
    if len(calls) == 1:
        return [forward(**calls[0])]
    stacked = {name: _stack([call[name] for call in calls]) for name in batched}
    (output,) = forward(**calls[0] | stacked)
    outputs = []
    start = 0
    for call in calls:
        stop = start + len(call[batched[0]])
        outputs.append((output[start:stop],))
        start = stop
    return outputs


def _can_stack(one: Any, other: Any) -> bool:
    # A model that takes its rows as a list pads and masks them itself.
    return isinstance(one, list) or (one.shape[1:], one.dtype) == (other.shape[1:], other.dtype)


def _is_equal(one: Any, other: Any) -> bool:
    if torch.is_tensor(one) and torch.is_tensor(other):
        return bool(torch.equal(one, other))
    return one is other


def _stack(values: Sequence[Any]) -> Any:
    if isinstance(values[0], list):
        return [row for value in values for row in value]
    return torch.cat(values)
