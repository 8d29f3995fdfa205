"""What a native gateway is told apart from its revision, so that changing it restarts no stage."""

from typing import NamedTuple


class Options(NamedTuple):
    playground: bool = False
    media_hosts: tuple[str, ...] = ()
    """The hosts that media URLs may name."""
