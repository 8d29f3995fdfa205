"""Which connector an edge gets, and what stops one from being used."""

import contextlib
import errno
import logging
import os
import socket
import sys
from pathlib import Path

import pytest

from omnistage_api import wiring
from omnistage_api.contract import native_connectors
from omnistage_runtime import memfd
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import endpoints, libraries, negotiation, network_interfaces, staging
from omnistage_runtime.errors import RequestError, StartError, UnavailableError
from tests.support.connectors import edges
from tests.support.connectors.edges import LARGE, filled

pytestmark = pytest.mark.timeout(120)
LIBRARIES = pytest.mark.parametrize("connector", list(libraries.TABLE), indirect=True)


@pytest.fixture
def other_pod(monkeypatch):
    """From another network namespace, the listener's Unix socket cannot be reached."""
    place = negotiation.connect
    monkeypatch.setattr(
        negotiation, "connect", lambda to: place(f"{to}/elsewhere" if isinstance(to, str) else to)
    )


@pytest.mark.parametrize(
    ("pod", "name"), [("this", native_connectors.SHARED_MEMORY), ("another", native_connectors.TCP)]
)
async def test_an_edge_with_no_name_gets_the_best_for_its_placement(tcp, request, caplog, pod, name):
    if pod == "another":
        request.getfixturevalue("other_pod")
    caplog.set_level(logging.INFO)
    tcp.connector = wiring.EdgeConnector()
    dialled = await tcp.dial()
    assert len(await tcp.carry(dialled, [filled(LARGE)])) == 1
    assert [each.connector for each in (dialled, *tcp.accepted)] == [name, name]
    assert [each.endswith(f"is in {pod} pod, so it gets {name}") for each in caplog.messages] == [True]


async def test_shared_memory_by_name_never_falls_back(tcp, other_pod):
    tcp.connector = edges.connector_named(native_connectors.SHARED_MEMORY)
    with pytest.raises(ConnectionError, match=r"SharedMemoryConnector cannot reach stage 1 .* another pod"):
        await tcp.dial()
    assert tcp.accepted == []


async def test_a_listener_rejects_a_library_that_none_of_its_edges_names(tcp):
    tcp.connector = edges.connector_named(native_connectors.NIXL)
    with pytest.raises(ConnectionError, match="stage 1 cannot use NixlConnector: no edge into it has"):
        await tcp.dial()


async def test_a_segment_that_cannot_be_made_fails_its_own_request_only(tcp, monkeypatch):
    def refuse(*_):
        raise OSError(errno.EMFILE, os.strerror(errno.EMFILE))

    tcp.connector = edges.connector_named(native_connectors.SHARED_MEMORY)
    dialled = await tcp.dial()
    monkeypatch.setattr(memfd, "create", refuse)
    with pytest.raises(RequestError, match="Too many open files"):
        await edges.send(dialled, "large", [filled(LARGE)])
    assert await tcp.carry(dialled, [Chunk("fine")]) == [Chunk("fine")]


@pytest.mark.parametrize(
    ("name", "package", "remedy"),
    [
        (native_connectors.MOONCAKE, "mooncake", "mooncake-transfer-engine"),
        (native_connectors.NIXL, "nixl", "nixl"),
    ],
)
def test_a_missing_library_stops_the_stage_with_what_to_install(monkeypatch, name, package, remedy):
    monkeypatch.setitem(sys.modules, package, None)
    monkeypatch.delitem(sys.modules, libraries.TABLE[name].module, raising=False)
    with pytest.raises(StartError, match=f"{name} cannot load its library .* Install {remedy}"):
        endpoints.check([wiring.EdgeConnector(), edges.connector_named(name)])


@pytest.mark.slow
@LIBRARIES
def test_rdma_with_no_device_stops_the_stage(connector, monkeypatch):
    monkeypatch.setattr(network_interfaces, "has_rdma", lambda: False)
    endpoints.check([connector])
    with pytest.raises(StartError, match="set to RDMA, but /dev/infiniband has no device"):
        endpoints.check([native_connectors.split_extra({"name": connector.name}, rdma=True)[0]])


def listeners():
    """The address and the bound interface of each TCP socket on which this process listens."""
    for entry in list(Path("/proc/self/fd").iterdir()):
        with contextlib.suppress(OSError):
            if entry.is_socket():
                with socket.socket(fileno=os.dup(int(entry.name))) as each:
                    if each.family != socket.AF_UNIX and each.getsockopt(
                        socket.SOL_SOCKET, socket.SO_ACCEPTCONN
                    ):
                        device = each.getsockopt(socket.SOL_SOCKET, socket.SO_BINDTODEVICE, 16)
                        yield each.getsockname()[0], device.rstrip(b"\0")


@pytest.mark.slow
@LIBRARIES
async def test_a_library_listens_only_on_the_interface_of_the_stage(edge):
    await edge.carry(await edge.dial(), [filled(LARGE)])
    found = list(listeners())
    assert len(found) >= 3
    assert all(address.startswith("127.") or device == b"lo" for address, device in found)


@pytest.mark.slow
@LIBRARIES
async def test_a_read_that_fails_ends_the_connection_and_delivers_nothing(edge, monkeypatch, caplog):
    area = staging.TransferLibrary.area
    monkeypatch.setattr(staging.TransferLibrary, "area", lambda library: area(library)._replace(address=4096))
    monkeypatch.setattr(staging.StagingTransport, "_release_area", lambda _: None)
    inbox = edge.inbox("a")
    with pytest.raises(UnavailableError, match="lost its connection"):
        await edges.send(await edge.dial(), "a", [filled(LARGE)])
    assert "could not read from its peer" in caplog.text
    assert not inbox.begun.is_set()


def test_an_address_that_no_interface_has_is_rejected():
    assert network_interfaces.interface_of("127.0.0.2") == network_interfaces.interface_of("::1") == "lo"
    with pytest.raises(OSError, match="not the primary address of any"):
        network_interfaces.interface_of("192.0.2.255")
