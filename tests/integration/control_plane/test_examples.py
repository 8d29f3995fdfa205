"""The examples for other projects: Argo CD's health check, in Lua 5.1 as there, and the HTTPRoute."""

import json
import subprocess

import pytest
import yaml

from hack import paths
from omnistage_api import crd
from tests.support.objects import DEPLOY, GPU, ended, node, pipeline
from tests.support.operator.simulated_cluster import Simulation, plan, serving

pytestmark = pytest.mark.control_plane

PATCH = yaml.safe_load((DEPLOY / "argocd" / "health.yaml").read_text())
SCRIPT = PATCH["data"]["resource.customizations.health.omnistage.io_OmniPipeline"]


def lua(value):
    if isinstance(value, dict):
        return "{" + ",".join(f"[ {lua(key)} ]={lua(item)}" for key, item in value.items()) + "}"
    if isinstance(value, list):
        return "{" + ",".join(map(lua, value)) + "}"
    if isinstance(value, str):
        return f"[==[{value}]==]"
    return "nil" if value is None else json.dumps(value)


def health(body):
    """The script gets the object and `ipairs`, and no library."""
    program = f"""
        local check = setfenv(assert(loadstring({lua(SCRIPT)})), {{obj = {lua(body)}, ipairs = ipairs}})
        local result = check()
        io.write(result.status, ": ", result.message)
    """
    ran = subprocess.run([paths.BIN / "lua", "-"], input=program, capture_output=True, text=True)
    assert not ran.stderr
    return ran.stdout


def settled_health(simulation):
    simulation.settle()
    return health(simulation.body)


def test_health_follows_a_pipeline_on_the_api_server(space, add_nodes, kubelets):
    def after(type_, reason):
        space.condition(type_, reason)
        return health(*space.list("omnipipelines"))

    stored = space.kubectl("create", "--filename=-", "--output=json", input=json.dumps(pipeline(count=1)))
    assert health(json.loads(stored)) == "Progressing: Waiting for Omnistage's operator."
    assert after("Placed", "NoRoom").startswith("Degraded: ")
    kubelets.loading.add("a")
    add_nodes(node("a", {GPU: 1}))
    assert after("Progressing", "Starting").startswith("Progressing: 0 of 1 ")
    kubelets.loading.clear()
    assert after("Progressing", "Complete") == "Healthy: The gateway and every stage are ready."


@pytest.mark.parametrize("change", [Simulation.restart, lambda simulation: simulation.edit(model="other")])
def test_a_change_is_progressing_from_before_the_operator_sees_it_though_the_old_pods_serve(change):
    simulation = serving(4)
    change(simulation)
    assert health(simulation.body) == "Progressing: Waiting for Omnistage's operator."
    simulation.step()
    assert (simulation.reason("Ready"), health(simulation.body)[:19]) == ("Serving", "Progressing: 0 of 2")
    assert settled_health(simulation).startswith("Healthy: ")


def test_an_edit_that_is_refused_or_rolled_back_is_degraded_though_the_old_pods_serve():
    simulation = serving(4, rollout={"deadlineSeconds": 100})
    simulation.edit(stageOverrides={"0": {"devices": "0,1"}})
    assert settled_health(simulation) == f"Degraded: {simulation.conditions['Accepted'].message}"
    simulation.sick = lambda pod: (
        ended(66, "No such model") if pod.stage and pod.revision != simulation.served else None
    )
    simulation.edit(stageOverrides={}, model="other")
    simulation.settle()
    simulation.wait(100)
    assert settled_health(simulation) == f"Degraded: {simulation.conditions['Degraded'].message}"
    assert (simulation.reason("Ready"), simulation.reason("Degraded")) == ("Serving", "RolledBack")


def test_a_suspended_pipeline_is_suspended_once_it_has_drained():
    simulation = serving(2)
    simulation.edit(suspend=True)
    simulation.step()
    assert health(simulation.body).startswith("Progressing: The gateway drains")
    assert settled_health(simulation).startswith("Suspended: ")


def test_a_sleeping_pipeline_is_healthy():
    simulation = serving(
        1, count=1, stages=[{"name": "thinker", "autoscaling": {"minReplicas": 0, "maxReplicas": 1}}]
    )
    simulation.scale("demo-thinker", 0)
    assert (settled_health(simulation)[:8], simulation.reason("Ready")) == ("Healthy:", "Asleep")


def test_waiting_for_a_new_node_is_progress():
    simulation = Simulation(pipeline(placement={"whenFull": "Provision"}), node("plain"))
    assert (settled_health(simulation)[:12], simulation.reason("Placed")) == ("Progressing:", "Provisioning")


def test_argo_is_told_to_neither_prune_nor_delete_a_crd():
    for text in crd.files().values():
        options = yaml.safe_load(text)["metadata"]["annotations"]["argocd.argoproj.io/sync-options"]
        assert {"Prune=false", "Delete=false"} <= set(options.split(","))


def test_the_route_leads_to_the_voice_pipeline_s_service():
    (rule,) = yaml.safe_load((DEPLOY / "gateway-api" / "httproute.yaml").read_text())["spec"]["rules"]
    objects = plan(yaml.safe_load((DEPLOY / "voice.yaml").read_text()), node("a", {GPU: 8})).objects
    services = (body for body in objects if body["kind"] == "Service" and "clusterIP" not in body["spec"])
    fronts = [
        {"name": body["metadata"]["name"], "port": body["spec"]["ports"][0]["port"]} for body in services
    ]
    assert rule["backendRefs"] == fronts
    assert rule["timeouts"] == {"request": "0s", "backendRequest": "0s"}
    assert rule["matches"] == [{"path": {"type": "PathPrefix", "value": "/v1"}}]
