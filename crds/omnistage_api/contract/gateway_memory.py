"""How a gateway container's memory is divided. All amounts are in bytes.

The operator sets the container's default request and limit from these figures. The gateway does the
reverse, and derives its budget from the limit that it was given.
"""

from typing import NamedTuple

LIMIT_VARIABLE = "OMNISTAGE_MEMORY_LIMIT"
"""The variable that holds the container's memory limit."""

PROCESS_BYTES = 192 << 20
"""For the interpreter and its libraries, with a margin for short-lived copies. The rest is the budget."""
LARGE_FRACTION = 0.8
"""How full large requests may make the budget, so that uploads cannot crowd out small requests."""
DISK_BYTES = 3 << 30
"""For the temporary files of all responses together."""
# A very high `maxRequests` is meant as no limit, and must not use up a namespace's quota.
_MAX_FOR_SMALL_BYTES = 4 << 30


class GatewayMemory(NamedTuple):
    """What the requests of one runtime's gateway need."""

    large_requests: int
    """For all large requests together. The largest request within the API's limits fits."""
    small_request: int
    """For each of `maxRequests`."""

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
"""Much less, because this gateway passes bodies on as they arrive."""
