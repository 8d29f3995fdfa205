"""How the operator acts on its gateways' reports, and on a deleted ServiceAccount or Secret."""

import asyncio
from datetime import timedelta

import pytest

from omnistage_api.contract.load import DiscoveryFailure, GatewayLoad, Reachability, UnreachableStage
from omnistage_operator import kube
from omnistage_operator.controller import gateway_polling, load_scraper, pipeline_token, reconciler
from omnistage_operator.rollout import gateway_recovery
from tests.support.objects import GPU, node, pipeline
from tests.support.operator.simulated_cluster import settled
from tests.support.runtime.waits import until

HEALTHY = ("Serving", "Healthy")
WELL = Reachability()
SILENT = "does not respond"
VOICE = 1


def cut_off(fault="no_connection", seconds=60, discovery=None):
    failure = DiscoveryFailure(fault=discovery, seconds=seconds) if discovery else None
    stages = [UnreachableStage(stage_id=VOICE, fault=fault, seconds=seconds)] if fault else []
    return Reachability(unreachable=stages, discovery=failure)


class Gateways:
    """Gives the world's gateway pods an owner and an address, and responds for them."""

    def __init__(self, monkeypatch, **spec):
        self.simulation = settled(pipeline(on=["cuda"], **spec), node("a", {GPU: 4}))
        self.responses = []
        monkeypatch.setattr(load_scraper, "ask", self._ask)
        self.adopt()

    def adopt(self):
        for pod in self.simulation.observed.gateway_pods:
            owner = {"kind": "ReplicaSet", "name": f"demo-gateway-{pod.revision}-5d8f", "controller": True}
            pod.body["metadata"]["ownerReferences"] = [owner]
            pod.body["status"] = pod.status | {"podIP": "127.0.0.1"}
        self.simulation.wait(60)

    async def _ask(self, session, asked, kind):
        figures = (
            response if response == SILENT else GatewayLoad(open=0, idle_seconds=0, reachability=response)
            for response in self.responses
        )
        return dict(zip(asked, figures, strict=False))

    def poll(self, *responses):
        """Return whether the pipeline would be reconciled."""
        self.responses = responses
        return asyncio.run(self.simulation.memory.gateways.poll(None, self.simulation.now))

    def report(self, *responses):
        self.poll(*responses)
        self.simulation.step()
        return self.reasons

    @property
    def reasons(self):
        return self.simulation.reason("Ready"), self.simulation.reason("Degraded")

    def start_pods(self):
        self.simulation.finish_deleting()
        self.simulation.step()
        starting = [pod for pod in self.simulation.observed.pods if not pod.ready]
        self.simulation.start()
        for pod in starting:
            ready = {
                "type": "Ready",
                "status": "True",
                "lastTransitionTime": kube.timestamp(self.simulation.now),
            }
            pod.body["status"] = {"phase": "Running", "conditions": [ready]}


@pytest.fixture
def gateways(monkeypatch):
    return Gateways(monkeypatch)


def template(simulation):
    (deployment,) = simulation.observed.of_kind("Deployment")
    return deployment["spec"]["template"]["metadata"].get("annotations")


def marks(simulation):
    return {kube.annotation(body, pipeline_token.REFRESH) for body in simulation.observed.of_kind("Pod")}


@pytest.mark.parametrize(
    ("report", "reasons", "words"),
    [
        (cut_off(), ("StageUnreachable",) * 2, "any ready replica of demo-voice: its connections fail"),
        (cut_off("token_mismatch"), ("StageUnreachable",) * 2, "different pipeline tokens"),
        (cut_off("not_listed", discovery="forbidden"), ("DiscoveryFailed",) * 2, "Check its RoleBinding"),
        (cut_off(None, discovery="no_response"), ("Serving", "DiscoveryFailed"), "calls to the API server"),
    ],
)
def test_a_lasting_fault_is_in_the_conditions_with_its_cause_until_it_ends(gateways, report, reasons, words):
    assert gateways.poll(report)
    assert gateways.report(report) == reasons
    assert gateways.simulation.conditions["Ready"].is_true == (reasons[0] == "Serving")
    assert words in gateways.simulation.conditions["Degraded"].message
    assert gateways.report(WELL) == HEALTHY


@pytest.mark.parametrize("report", [WELL, cut_off(), cut_off(None, discovery="forbidden")])
def test_reports_that_differ_only_in_their_age_cause_no_reconcile_and_no_write(gateways, report):
    gateways.report(report)
    writes = gateways.simulation.server.writes
    gateways.simulation.wait(60)
    assert not gateways.poll(Reachability.model_validate_json(report.model_dump_json().replace("60", "120")))
    gateways.simulation.step()
    assert gateways.simulation.server.writes == writes


@pytest.mark.parametrize("report", [SILENT, None, cut_off(seconds=1, discovery="no_response")])
def test_a_gateway_that_is_silent_or_old_or_briefly_behind_changes_nothing(gateways, report):
    assert gateways.report(report) == HEALTHY


def test_a_fault_outlasts_a_missed_poll_but_not_a_long_silence(gateways):
    gateways.report(cut_off())
    gateways.simulation.wait(5)
    assert gateways.report(SILENT) == ("StageUnreachable",) * 2
    gateways.simulation.wait(60)
    assert gateways.report(SILENT) == HEALTHY


def test_after_an_outage_ready_waits_for_the_gateway_and_degraded_for_the_grace_period(gateways):
    simulation = gateways.simulation
    simulation.delete(next(pod.body for pod in simulation.observed.pods if pod.stage == "voice"))
    gateways.report(cut_off("not_listed"))
    gateways.start_pods()
    assert gateways.report(cut_off("not_listed")) == ("Starting", "Healthy")
    simulation.wait(10)
    assert gateways.report(cut_off("not_listed")) == ("StageUnreachable",) * 2


@pytest.fixture
def asleep(monkeypatch):
    stages = [{"name": "voice", "autoscaling": {"minReplicas": 0, "maxReplicas": 2}}]
    gateways = Gateways(monkeypatch, stages=stages)
    gateways.simulation.scale("demo-voice", 0)
    gateways.simulation.settle()
    return gateways


def test_sleeping_and_waking_never_end_ready(asleep):
    assert asleep.report(cut_off("not_listed")) == ("Asleep", "Healthy")
    asleep.simulation.scale("demo-voice", 1)
    asleep.start_pods()
    assert asleep.report(cut_off("not_listed")) == HEALTHY


def test_a_sleeping_pipeline_whose_gateway_would_find_no_pod_is_not_ready(asleep):
    assert asleep.report(cut_off("not_listed", discovery="forbidden")) == ("DiscoveryFailed",) * 2


def test_a_gateway_that_alone_is_cut_off_is_deleted_and_none_is_if_all_are(monkeypatch):
    gateways = Gateways(monkeypatch, gateway={"replicas": 2})

    def live():
        return [pod.live for pod in gateways.simulation.observed.gateway_pods]

    assert (gateways.report(cut_off(), cut_off()), live()) == (("StageUnreachable",) * 2, [True, True])
    assert gateways.report(cut_off("token_mismatch"), WELL) == ("Serving", "StageUnreachable")
    assert live() == [True, True]
    gateways.report(cut_off(), WELL)
    assert live() == [False, True]


def test_a_new_leader_asks_the_gateways_before_it_clears_a_fault(gateways):
    gateways.report(cut_off())
    simulation, reports = gateways.simulation, reconciler.ReconcileMemory().gateways

    async def lead():
        polling = asyncio.create_task(gateway_polling.run(lambda: {("default", "demo"): reports}, [].append))
        seen = await reports.observe_health(simulation.observed, simulation.body)
        polling.cancel()
        return seen

    for pod in simulation.observed.pods:
        pod.body["metadata"]["creationTimestamp"] = "2000-01-01T00:00:00Z"
    assert asyncio.run(lead()).gateway_health.outage.reason == "StageUnreachable"


def test_a_pipeline_whose_gateway_hangs_has_one_poll_in_flight_and_delays_no_other(gateways, monkeypatch):
    monkeypatch.setattr(gateway_polling, "_TICK_SECONDS", 0.001)
    monkeypatch.setattr(gateway_polling, "_INTERVAL", timedelta())
    pipelines = {name: gateway_polling.GatewayReports() for name in ("hung", "other")}
    polls = []

    async def ask(session, asked, kind):
        polls.append(asked)
        if len(polls) == 1:
            await asyncio.Future()
        return {}

    async def lead():
        for reports in pipelines.values():
            await reports.observe_health(gateways.simulation.observed, gateways.simulation.body)
        polling = asyncio.create_task(gateway_polling.run(lambda: pipelines, [].append))
        await until(lambda: len(polls) > 5)
        del pipelines["other"]
        await asyncio.sleep(0.01)
        count = len(polls)
        await asyncio.sleep(0.05)
        polling.cancel()
        return len(polls) - count

    monkeypatch.setattr(load_scraper, "ask", ask)
    assert asyncio.run(lead()) == 0


def test_a_recreated_service_account_rolls_the_gateway_with_no_report(gateways):
    simulation = gateways.simulation
    before, stages = template(simulation), simulation.uids
    simulation.delete(simulation.observed.find("ServiceAccount", "demo-gateway"))
    simulation.step()
    account = simulation.observed.find("ServiceAccount", "demo-gateway")
    assert template(simulation) == {gateway_recovery.ACCOUNT_UID: account["metadata"]["uid"]} != before
    assert (simulation.uids, simulation.observed.gateway_pods[0].live) == (stages, True)


def test_a_token_that_is_rejected_for_another_cause_rolls_the_gateway_once(monkeypatch):
    gateways = Gateways(monkeypatch, gateway={"replicas": 2})
    rejected, before = cut_off(None, discovery="unauthorized"), template(gateways.simulation)
    gateways.report(rejected, rejected)
    after = template(gateways.simulation)
    assert after != before
    gateways.report(WELL, rejected)
    assert template(gateways.simulation) == after


def test_a_deleted_secret_is_recreated_and_every_pod_is_annotated_twice(gateways):
    simulation = gateways.simulation
    (secret,), service = simulation.observed.of_kind("Secret"), simulation.observed.find("Service", "demo")
    owners = service["metadata"]["ownerReferences"]
    assert [owner["uid"] for owner in owners] == ["pipeline", secret["metadata"]["uid"]]
    # As the garbage collector would.
    simulation.delete(secret)
    owners.pop()
    simulation.step()
    assert (len(simulation.observed.of_kind("Secret")), marks(simulation)) == (1, {"pending"})
    simulation.step()
    assert marks(simulation) == {kube.timestamp(simulation.now)}
    writes = simulation.server.writes
    simulation.wait(60)
    assert simulation.server.writes == writes


def test_pods_that_disagree_on_the_token_are_annotated_but_not_on_every_reconcile(gateways):
    simulation = gateways.simulation
    gateways.report(cut_off("token_mismatch"))
    assert (first := marks(simulation)) == {kube.timestamp(simulation.now)}
    simulation.wait(1)
    assert marks(simulation) == first
    simulation.wait(10)
    assert marks(simulation) == {kube.timestamp(simulation.now)}


def test_a_quota_that_rejects_a_secret_which_exists_is_no_fault_at_rest(gateways):
    simulation = gateways.simulation
    simulation.observed.find("Service", "demo")["metadata"]["ownerReferences"].pop()
    # The real API server runs admission before it looks for the name.
    simulation.children.remove(*simulation.observed.of_kind("Secret"))
    simulation.server.refusal = lambda body: "exceeded quota" if body["kind"] == "Secret" else None
    simulation.step()
    assert gateways.reasons == HEALTHY


@pytest.mark.parametrize(
    ("resources", "requests"),
    [
        ({}, {"cpu": "100m", "memory": "448Mi"}),
        ({"requests": {"cpu": "2"}}, {"cpu": "2", "memory": "448Mi"}),
        ({"limits": {"ephemeral-storage": "1Gi"}}, {"cpu": "100m", "memory": "448Mi"}),
    ],
)
def test_a_gateway_requests_cpu_and_memory_whatever_else_it_is_given(resources, requests):
    simulation = settled(pipeline(gateway={"resources": resources}), node("a", {GPU: 2}))
    (deployment,) = simulation.observed.of_kind("Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    assert container["resources"]["requests"].items() >= requests.items()
    assert container["livenessProbe"]["httpGet"] == {"path": "/load", "port": 9100}
