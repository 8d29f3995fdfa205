"""Walks and rewrites JSON values, with the path of each part."""

from collections.abc import Callable, Iterator
from typing import Any

from omnistage_api import errors

Steps = tuple[str | int, ...]
"""The keys and list positions that lead to a value."""


def walk(node: Any, steps: Steps = ()) -> Iterator[tuple[Steps, Any]]:
    """Yield the value and every value inside it, parents first."""
    yield steps, node
    if isinstance(node, dict | list):
        children = node.items() if isinstance(node, dict) else enumerate(node)
        for step, child in children:
            yield from walk(child, (*steps, step))


def by_path(node: Any, steps: Steps = ()) -> dict[str, Any]:
    """Return every part of the value by its path, such as `spec.stages[0].name`."""
    return {errors.field_path(path): value for path, value in walk(node, steps)}


def rewritten(node: Any, rewrite: Callable[[Steps, Any], Any], steps: Steps = ()) -> Any:
    """Return a copy in which each scalar is what `rewrite` makes of it."""
    if isinstance(node, dict):
        return {key: rewritten(child, rewrite, (*steps, key)) for key, child in node.items()}
    if isinstance(node, list):
        return [rewritten(child, rewrite, (*steps, index)) for index, child in enumerate(node)]
    return rewrite(steps, node)


def without_nulls(node: Any) -> Any:
    """Return a copy with no key whose value is null, as a plain `kubectl apply` sends it."""
    if isinstance(node, dict):
        return {key: without_nulls(child) for key, child in node.items() if child is not None}
    return [without_nulls(child) for child in node] if isinstance(node, list) else node
