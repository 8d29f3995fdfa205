"""What a pipeline's gateways report about themselves, in the form that decisions read.

`health/reachability.py` works it out. It is a module of its own so that `observed` can hold it.
"""

from typing import NamedTuple

from omnistage_operator.troubles import Trouble


class GatewayHealth(NamedTuple):
    """The faults of a pipeline's gateway pods. A gateway that the operator cannot ask has none."""

    troubles: tuple[Trouble, ...] = ()
    outage: Trouble | None = None
    """Set if no gateway would serve a request, even though the pods are ready."""
    connecting: bool = False
    """Whether a gateway has yet to connect to a stage that has only just turned ready."""
    token_mismatch: bool = False
    """Whether a gateway and a stage hold different link tokens."""
    unauthorized: frozenset[str] = frozenset()
    """The uids of the pods whose service account token the API server rejects."""
    isolated: frozenset[str] = frozenset()
    """The uids of the ready pods that cannot reach a stage which another ready gateway does reach."""
    awaited: frozenset[str] = frozenset()
    """The revisions whose gateway has a request for a stage with no replica."""
