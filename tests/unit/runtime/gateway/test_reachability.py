"""What either gateway tells the operator about the stages that it cannot reach."""

import socket

import pytest

from omnistage_runtime.connectors import handshake
from omnistage_runtime.connectors.messages import Address
from omnistage_runtime.gateway import reachability
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from omnistage_runtime.gateway.proxy.heads import HeadEndpoint
from tests.support.runtime import either_gateway, in_process, waits

pytestmark = pytest.mark.timeout(60)


@pytest.fixture(autouse=True)
def _quick(monkeypatch):
    monkeypatch.setattr(reachability, "CHECK_SECONDS", 0.01)


async def reports(gateway, *faults):
    """Wait until these are the gateway's faults, and return its report."""

    async def matching():
        report = (await gateway.load()).reachability
        return [stage.fault for stage in report.unreachable] == list(faults)

    await waits.until(matching)
    return (await gateway.load()).reachability


async def test_a_stage_is_unreachable_until_a_listed_replica_takes_connections(start_gateway):
    gateway = await start_gateway(awake=False)
    first = await reports(gateway, "not_listed")
    with socket.socket() as closed:
        closed.bind((in_process.HOST, 0))
        if isinstance(gateway, either_gateway.NativeGateway):
            gateway.replicas.update([StageEndpoint(0, Address(*closed.getsockname()), ready=True)])
        else:
            gateway.gateway.set_heads(HeadEndpoint("gone", *closed.getsockname()))
        second = await reports(gateway, "no_connection")
    assert second.unreachable[0].seconds > first.unreachable[0].seconds
    await gateway.wake()
    assert (await reports(gateway)).discovery is None


@pytest.mark.parametrize("start_gateway", ["native"], indirect=True)
async def test_a_stage_with_another_token_is_reported_until_the_gateway_has_it_too(
    start_gateway, membership, tmp_path
):
    gateway = await start_gateway()
    (token := tmp_path / "new").write_text("new")
    stage = in_process.Stage(gateway.stages["thinker"][0].loaded, handshake.Membership("r1", token))
    gateway.stages["thinker"].append(stage)
    await waits.until(lambda: stage.server)
    gateway.replicas.update([stage.endpoint])
    await reports(gateway, "token_mismatch")
    membership.token_file.write_text("new")
    await reports(gateway)


@pytest.mark.parametrize("start_gateway", ["cells"], indirect=True)
async def test_a_cell_that_rejects_the_gateway_s_credential_is_reported(start_gateway):
    gateway = await start_gateway()
    await reports(gateway)
    gateway.gateway.pool.cells["a"].rejects_credential = True
    await reports(gateway, "token_mismatch")
