"""A pipeline's lifecycle on real nodes: key rotation, scale to zero, rollback, suspension and upgrade."""

import base64
import json
import os
import subprocess

import pytest

from hack import paths
from hack.sandbox import images
from tests.support.e2e import traffic, workloads
from tests.support.e2e.workloads import ON_CPUS, cpu_chain
from tests.support.kube import name, uid
from tests.support.objects import CHART

pytestmark = [pytest.mark.nodes, pytest.mark.slow]


def omnistage(space, *words):
    command = [paths.VENV / "bin" / "omnistage", *words, "--namespace", space.name]
    environment = os.environ | {"KUBECONFIG": str(space.cluster.kubeconfig)}
    return subprocess.run(command, env=environment, capture_output=True, text=True, check=True).stdout


def is_whole(served):
    return served.ask().verdict(served.expected) == traffic.COMPLETE


def test_keys_rotate_with_no_restart_and_show_nowhere(space):
    def store(*keys):
        secret = {"apiVersion": "v1", "kind": "Secret", "metadata": {"name": "keys"}}
        space.apply(secret | {"stringData": {"keys": "\n".join(keys)}})

    def status(key):
        with traffic.connect(served.url, headers={"Authorization": f"Bearer {key}"}) as http:
            return http.get("/v1/models").status_code

    store("sk-the-first-key")
    with workloads.served(space, cpu_chain()) as (served,):
        served.edit(gateway={"apiKeySecret": {"name": "keys", "key": "keys"}})
        served.settle()
        gateways = served.gateways()
        assert (served.ask().status, status("sk-the-first-key"), status("sk-the-second-key")) == (
            401,
            200,
            401,
        )
        store("sk-the-second-key")
        space.until(lambda: status("sk-the-second-key") == 200)
        assert status("sk-the-first-key") == 401
        assert [each["status"] for each in served.gateways()] == [each["status"] for each in gateways]
    token = next(each for each in space.list("secrets") if name(each) != "keys")["data"]["token"]
    secrets = ["sk-the-", token, base64.b64decode(token).decode()]
    shown = [json.dumps(space.list(plural)) for plural in ("omnipipelines", "events", "pods", "configmaps")]
    shown += [log.read_text() for log in space.cluster.logs.glob("*-pods/*/*/*.log")]
    assert [secret for secret in secrets if any(secret in text for text in shown)] == []


def test_an_idle_pipeline_frees_its_pods_and_a_request_wakes_it_through_a_new_gateway(space):
    sleepy = {"minReplicas": 0, "maxReplicas": 1, "idleSeconds": 10}
    stages = [{"name": stage, "autoscaling": sleepy} for stage in ("thinker", "relay", "voice")]
    with workloads.served(space, cpu_chain(stages=stages)) as (served,):
        space.condition("Ready", "Asleep", served.name)
        space.until(lambda: not served.pods())
        (old,) = served.gateways()
        space.kubectl("delete", "pod", name(old))
        space.until(lambda: any(map(workloads.is_ready, served.gateways())))
        assert not served.pods()
        assert is_whole(served)


def test_status_names_the_bottleneck_and_every_pod_logs_the_request(space):
    workload = workloads.chain(voice={"concurrency": 1, "delay": 0.1})
    workload.manifest["spec"] |= ON_CPUS
    with workloads.served(space, workload) as (served,):
        with traffic.streaming(served, 4):
            shown = omnistage(space, "status", served.name)
        print(shown)
        assert "voice" in next(line for line in shown.splitlines() if "bottleneck" in line.lower())
        with traffic.connect(served.url) as http:
            request = http.post(served.request[0], json=served.request[1]).headers["X-Request-Id"]
        for pod in (*served.pods(), *served.gateways()):
            space.until(lambda pod=pod: request in space.kubectl("logs", name(pod)))


def test_a_revision_that_never_turns_ready_is_rolled_back_and_a_suspended_one_comes_back(space):
    with workloads.served(space, cpu_chain(rollout={"deadlineSeconds": 20})) as (served,):
        before, stages = served.pods(), cpu_chain().manifest["spec"]["topology"]["stages"]
        with traffic.streaming(served, 2) as results:
            served.edit(topology={"stages": [*stages[:-1], stages[-1] | {"engine": "tests.doubles.Absent"}]})
            assert "Absent" in space.condition("Degraded", "RolledBack", served.name)
            space.until(lambda: [*map(uid, served.pods())] == [*map(uid, before)])
        assert results.verdicts.keys() == {traffic.COMPLETE}, results.errors

        served.edit(topology={"stages": stages}, suspend=True)
        space.condition("Ready", "Suspended", served.name)
        space.until(lambda: not space.list("pods"))
        served.edit(suspend=False)
        served.settle()
        assert is_whole(served)


def test_an_upgrade_restarts_no_stage_until_its_owner_does(space):
    def upgrade(*values):
        files = ("--values", space.cluster.helm_values)
        space.cluster.helm("upgrade", "omnistage", CHART, "-n", "omnistage", *files, *values, "--wait")

    def image_names():
        return {pod["spec"]["containers"][0]["image"] for pod in served.pods()}

    with workloads.served(space, cpu_chain()) as (served,), traffic.streaming(served, 2) as results:
        before, revision = served.pods(), space.status(served.name)["revision"]
        upgrade(f"--set=images.runtime.cpu={images.RUNTIME['xpu']}")
        try:
            # Once the new operator has acted on this, it has seen the pipeline.
            served.edit(gateway={"replicas": 2})
            served.settle()
            assert [*map(uid, served.pods())] == [*map(uid, before)]
            omnistage(space, "restart", served.name)
            space.until(lambda: space.status(served.name)["revision"] != revision)
            served.settle()
            assert image_names() == {images.RUNTIME["xpu"]}
        finally:
            upgrade()
    assert results.verdicts.keys() == {traffic.COMPLETE}, results.errors
