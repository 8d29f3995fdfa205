"""What either gateway tells the operator about the stages that it cannot reach."""

import socket

import pytest

from omnistage_runtime.connectors import handshake
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway import reachability
from omnistage_runtime.gateway.native.pool import StageEndpoint
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from tests.support.runtime import fronts, inprocess, support

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(reachability, "CHECK_SECONDS", 0.01)


async def reports(gateway, *faults):
    """Wait until these are the gateway's faults, and return its report."""

    async def matching():
        report = (await gateway.load()).reachability
        return [stage.fault for stage in report.unreachable] == list(faults)

    await support.until(matching)
    return (await gateway.load()).reachability


async def test_a_stage_is_unreachable_until_a_listed_replica_takes_connections(front):
    gateway = await front(awake=False)
    first = await reports(gateway, "not_listed")
    with socket.socket() as closed:
        closed.bind((inprocess.HOST, 0))
        if isinstance(gateway, fronts.Native):
            gateway.replicas.update([StageEndpoint(0, Address(*closed.getsockname()), ready=True)])
        else:
            gateway.gateway.knows(HeadEndpoint("gone", *closed.getsockname()))
        second = await reports(gateway, "no_connection")
    assert second.unreachable[0].seconds > first.unreachable[0].seconds
    await gateway.wake()
    assert (await reports(gateway)).discovery is None


@pytest.mark.parametrize("front", ["native"], indirect=True)
async def test_a_stage_with_another_token_is_reported_until_the_gateway_has_it_too(
    front, membership, tmp_path
):
    gateway = await front()
    (token := tmp_path / "new").write_text("new")
    stage = inprocess.Stage(gateway.stages["thinker"][0].loaded, handshake.Membership("r1", token))
    gateway.stages["thinker"].append(stage)
    await support.until(lambda: stage.server)
    gateway.replicas.update([stage.endpoint])
    await reports(gateway, "token_mismatch")
    membership.token_file.write_text("new")
    await reports(gateway)


@pytest.mark.parametrize("front", ["cells"], indirect=True)
async def test_a_cell_that_rejects_the_gateway_s_credential_is_reported(front):
    gateway = await front()
    await reports(gateway)
    gateway.gateway.fleet.cells["a"].rejects_credential = True
    await reports(gateway, "token_mismatch")
