"""The settings of a gateway that are not part of its revision, so that changing them restarts no stage."""

from typing import NamedTuple

from omnistage_api.contract.gateway_settings import GatewaySettings
from omnistage_api.v1alpha1.pipeline import Gateway
from omnistage_runtime.gateway.common.api_keys import ApiKeys


class GatewayOptions(NamedTuple):
    """The options of either gateway, from its pod's arguments and environment or from a local manifest."""

    playground: bool = False
    media_hosts: tuple[str, ...] = ()
    """The hosts that media URLs may name."""
    keys: ApiKeys | None = None
    max_requests: int = Gateway().max_requests
    linger_seconds: float = 0
    """How long a draining gateway keeps idle connections open, and still accepts new connections."""
    cors_origins: tuple[str, ...] = ()
    """The origins of the web pages that may call the API."""
    model_aliases: tuple[str, ...] = ()
    """Other names that clients may send as `model`."""

    def with_settings(self, settings: GatewaySettings) -> "GatewayOptions":
        """Return these options with the values that the manifest sets."""
        return self._replace(**dict(settings))
