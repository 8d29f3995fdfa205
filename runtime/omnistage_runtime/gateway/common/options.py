"""What a gateway is told apart from its revision, so that changing it restarts no stage."""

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
    """For how long a stopping gateway still expects requests from clients that have yet to learn of it."""
    cors_origins: tuple[str, ...] = ()
    """The origins of the web pages that may call the API."""
    model_aliases: tuple[str, ...] = ()
    """Other names that clients may send as `model`."""

    def with_settings(self, settings: GatewaySettings) -> "GatewayOptions":
        return self._replace(**dict(settings))
