"""What stage pods and gateway pods share: flags, timeouts, tracing and user ids."""

import json

import pytest

from omnistage_operator import names
from tests.support.objects import NPU, gpus, node, pipeline
from tests.support.operator.rendered_pods import (
    catalogue_pipeline,
    env,
    flags,
    stage_and_gateway_specs,
)
from tests.support.operator.simulated_cluster import plan


@pytest.mark.parametrize("make", [pipeline, catalogue_pipeline])
def test_a_spec_of_the_first_release_needs_nothing_that_its_images_lack(make):
    stage, gateway = stage_and_gateway_specs(make(timeouts={"drainSeconds": 60}, gateway={"wakeSeconds": 5}))
    assert flags(stage).keys() == {"--config", "--revision", "--host"}
    assert flags(gateway).keys() == {"--config", "--revision", "--service", "--peers"}
    assert gateway["containers"][0]["livenessProbe"]["httpGet"] == {"path": "/load", "port": 9100}


@pytest.mark.parametrize("make", [pipeline, catalogue_pipeline])
def test_timeouts_and_tracing_reach_every_pod_and_replace_the_stages(make):
    timeouts = {"drainSeconds": 200, "stallSeconds": 9}
    tracing = {"endpoint": "http://collector:4318", "sampleRatio": 0.25}
    for spec in stage_and_gateway_specs(make(timeouts=timeouts, tracing=tracing)):
        assert json.loads(flags(spec)["--timeouts"]) == timeouts
        assert 215 <= spec["terminationGracePeriodSeconds"] <= 220
        variables = env(spec["containers"][0])
        assert variables["OTEL_EXPORTER_OTLP_ENDPOINT"] == tracing["endpoint"]
        assert variables["OTEL_TRACES_SAMPLER_ARG"] == "0.25"
        # Kubernetes expands only variables that come earlier.
        assert list(variables).index("POD_NAME") < list(variables).index("OTEL_RESOURCE_ATTRIBUTES")
    specs = ({}, {"timeouts": timeouts}, {"tracing": tracing})
    pods = [plan(make(**spec), gpus("a", "H100", 8)).pods[0] for spec in specs]
    assert (len({pod.sizing for pod in pods}), len({pod.revision for pod in pods})) == (3, 1)


@pytest.mark.parametrize(
    ("annotations", "ids"),
    [
        ({}, {"runAsUser": 65532, "runAsGroup": 65532, "fsGroup": 65532}),
        ({"uid-range": "many"}, {"runAsUser": 65532, "runAsGroup": 65532, "fsGroup": 65532}),
        ({"uid-range": "1000680000/10000"}, {"runAsUser": 1000680000, "fsGroup": 1000680000}),
        (
            {"uid-range": "1000680000-1000689999", "supplemental-groups": "5000/10,7000/10"},
            {"runAsUser": 1000680000, "fsGroup": 5000},
        ),
    ],
)
def test_pods_run_with_the_ids_that_openshift_assigns_to_their_namespace(annotations, ids):
    marks = {f"openshift.io/sa.scc.{key}": value for key, value in annotations.items()}
    namespace = {"kind": "Namespace", "metadata": {"name": "default", "annotations": marks}}
    manifest = catalogue_pipeline(stageOverrides={"0": {"tensor_parallel_size": 2, "devices": "0,1"}})
    result = plan(manifest, node("a", {NPU: 8}), namespace)
    (gateway,) = (body["spec"]["template"] for body in result.objects if body["kind"] == "Deployment")
    for pod in (gateway, *(stage_pod.body for stage_pod in result.pods)):
        context = pod["spec"]["securityContext"]
        assert {key: context[key] for key in context.keys() & {"runAsUser", "runAsGroup", "fsGroup"}} == ids
    account = f"omnistage:x:{ids['runAsUser']}:{ids.get('runAsGroup', 0)}:"
    assert account in result.pods[0].body["metadata"]["annotations"][names.PASSWD]
