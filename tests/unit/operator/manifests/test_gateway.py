"""The gateway's pod: its flags, its API keys, and the settings in its environment."""

import json

import pytest

from omnistage_api import loader
from omnistage_api.contract import gateway_settings
from omnistage_api.contract.gateway_settings import GatewaySettings
from omnistage_api.errors import ManifestError
from tests.support.objects import pipeline
from tests.support.operator.rendered_pods import flags, stage_and_gateway_specs
from tests.support.operator.simulated_cluster import serving
from tests.support.runtime import fake_pipelines


def test_cors_origins_reach_the_gateway_with_no_new_flag_and_restart_no_stage():
    def container():
        (gateway,) = simulation.observed.of_kind("Deployment")
        return gateway["spec"]["template"]["spec"]["containers"][0]

    def environment():
        return {variable["name"]: variable.get("value") for variable in container()["env"]}

    simulation = serving(2)
    arguments = container()["args"]
    assert gateway_settings.VARIABLE not in environment()
    simulation.manifest["spec"]["gateway"] = {"corsOrigins": ["https://app.example"]}
    assert simulation.settle() == []
    assert container()["args"] == arguments
    assert GatewaySettings.from_environment(environment()).cors_origins == ("https://app.example",)


def test_a_gateway_ignores_the_settings_of_a_later_release():
    environment = {gateway_settings.VARIABLE: '{"cors_origins": ["*"], "later": 1}'}
    assert GatewaySettings.from_environment(environment) == GatewaySettings(cors_origins=("*",))


def test_the_kubelet_finds_nothing_to_expand():
    settings = GatewaySettings(cors_origins=("$(HOME)", "$$"))
    environment = settings.to_environment()
    assert "$" not in environment[gateway_settings.VARIABLE]
    assert GatewaySettings.from_environment(environment) == settings


def parse_origin(origin):
    manifest = fake_pipelines.manifest()
    manifest["spec"]["gateway"] = {"corsOrigins": [origin]}
    return loader.parse(manifest).spec.gateway.cors_origins[0]


@pytest.mark.parametrize(
    "origin",
    ["*", "http://localhost:3000", "https://*.a.example", "http://[::1]:80", "capacitor://localhost"],
)
def test_an_origin_is_accepted(origin):
    assert parse_origin(origin) == origin


@pytest.mark.parametrize(
    "origin",
    ["a.example", "https://a.example/", "https://A.example", "null", "https://*", "https://a*.example"],
)
def test_what_no_browser_sends_as_an_origin_is_rejected(origin):
    with pytest.raises(ManifestError, match=r"spec.gateway.corsOrigins\[0\]: .*with no path"):
        parse_origin(origin)


def test_a_gateway_gets_its_limits_and_keys_that_can_rotate():
    options = {"apiKeySecret": {"name": "mine", "key": "all"}, "maxRequests": 7}
    stages = [{"name": "voice", "autoscaling": {"minReplicas": 0, "maxReplicas": 2}}]
    stage, gateway = stage_and_gateway_specs(pipeline(gateway=options, stages=stages))
    assert flags(gateway).items() >= {"--max-requests": "7", "--wake-seconds": "120"}.items()
    folder, _, file = flags(gateway)["--api-keys"].rpartition("/")
    (mount,) = (mount for mount in gateway["containers"][0]["volumeMounts"] if mount["mountPath"] == folder)
    assert "subPath" not in mount
    source = {"secretName": "mine", "items": [{"key": "all", "path": file}]}
    assert {"name": mount["name"], "secret": source} in gateway["volumes"]
    assert "mine" not in json.dumps(stage)
