"""The names that clients may send as `model`, for the native gateway and for the heads of cells."""

import json
from typing import NamedTuple

from omnistage_runtime.errors import RequestError

HEADER = "X-Omnistage-Model-Names"
"""A gateway sends this header to a head with each request, so a change to the aliases restarts no cell."""


class ModelNames(NamedTuple):
    """A pipeline's `servedModelName`, and its `spec.gateway.modelAliases`."""

    served: str
    aliases: tuple[str, ...] = ()

    @classmethod
    def from_header(cls, value: str) -> "ModelNames":
        served, *aliases = json.loads(value)
        return cls(served, tuple(aliases))

    def to_header(self) -> str:
        return json.dumps([self.served, *self.aliases])

    def includes(self, name: str) -> bool:
        return name == self.served or name in self.aliases

    def not_found(self, name: str) -> RequestError:
        """Return the 404 for a request that names another model."""
        message = (
            f"The model {name[:512]!r} is not served here; use {self.served!r}. "
            "To accept other names, list them in the manifest's spec.gateway.modelAliases."
        )
        return RequestError(message, 404, param="model", code="model_not_found")
