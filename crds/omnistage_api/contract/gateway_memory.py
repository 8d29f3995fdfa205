"""How a gateway container's memory is divided. All amounts are in bytes.

The operator sets the container's default request and limit from these figures. The gateway does the
reverse, and derives its budget from the limit that it was given.
"""

from typing import NamedTuple

LIMIT_VARIABLE = "OMNISTAGE_MEMORY_LIMIT"
"""The variable that holds the container's memory limit."""

PROCESS_BYTES = 192 << 20
"""The memory for the interpreter and its libraries, with a margin for short-lived copies. The rest is the
budget."""
LARGE_FRACTION = 0.8
"""The fraction of the budget that large requests may fill, so that uploads leave memory for small
requests."""
DISK_BYTES = 3 << 30
"""The disk space for the temporary files of all responses together."""
# A very high `maxRequests` is meant as no limit, and must not use up a namespace's quota.
_MAX_FOR_SMALL_BYTES = 4 << 30


class GatewayMemory(NamedTuple):
    """What the requests of one runtime's gateway need."""

    large_requests: int
    """The memory for all large requests together. The largest request within the API's limits fits."""
    small_request: int
    """The memory for one small request. The default limit allows for `maxRequests` of them."""

    def limit(self, max_requests: int) -> int:
        """Return the limit of a container whose manifest sets none."""
        for_large = round(self.large_requests / LARGE_FRACTION)
        for_small = min(max_requests * self.small_request, _MAX_FOR_SMALL_BYTES)
        return PROCESS_BYTES + max(for_large, for_small)

    def request(self) -> int:
        """Return the request of a container whose manifest sets none, which is for an ordinary load."""
        return PROCESS_BYTES + self.large_requests // 4


NATIVE = GatewayMemory(large_requests=1 << 30, small_request=640 << 10)
CELLS = GatewayMemory(large_requests=256 << 20, small_request=160 << 10)
"""The gateway in front of cells needs much less memory, because it passes bodies on as they arrive."""
