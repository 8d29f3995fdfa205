"""On real nodes, an edit that asks for API keys stops the keyless gateway, whatever else is wrong with it."""

import contextlib

import httpx
import pytest

from tests.support.e2e import traffic, workloads
from tests.support.e2e.workloads import cpu_chain
from tests.support.kube import uid

pytestmark = [pytest.mark.nodes, pytest.mark.slow]


def status(http, key=None):
    """The status of a request, or None if nothing answers."""
    with contextlib.suppress(httpx.TransportError):
        return http.get("/v1/models", headers={"Authorization": f"Bearer {key}"} if key else {}).status_code


def test_keys_in_an_invalid_edit_close_the_gateway_until_their_secret_exists(space):
    with workloads.served(space, cpu_chain()) as (served,), traffic.connect(served.url) as kept_alive:
        stages = {*map(uid, served.pods())}
        assert status(kept_alive) == 200
        served.edit(
            gateway={"apiKeySecret": {"name": "keys"}},
            stageOverrides={"0": {"devices": "0,1", "tensor_parallel_size": 4}},
        )
        space.condition("Accepted", "InvalidSpec", served.name)
        space.condition("Ready", "KeysPending", served.name, words="not found")
        space.until(lambda: status(kept_alive) is None)
        space.until(lambda: [pod["status"]["phase"] for pod in served.gateways()] == ["Pending"])

        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}}
        space.apply(secret | {"stringData": {"token": "sk-key"}})
        space.until(lambda: status(kept_alive, "sk-key") == 200)
        assert status(kept_alive) == 401
        space.condition("Ready", "Serving", served.name)

        served.edit(gateway=None, stageOverrides=None)
        served.settle()
        assert (status(kept_alive), {*map(uid, served.pods())}) == (200, stages)
        (gateway,) = served.gateways()
        assert "api-keys" not in [volume["name"] for volume in gateway["spec"]["volumes"]]
