"""Tensors from a device, over each connector, and back onto it."""

import asyncio

import pytest

from hack import paths
from omnistage_api.contract import native_connectors
from omnistage_runtime import tensors
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import endpoints, handshake, libraries, streams
from tests.support.connectors import edges

TYPES = "bool uint8 int64 float16 bfloat16 float32 complex64 float8_e4m3fn float8_e5m2"
CONNECTORS = [
    native_connectors.SHARED_MEMORY,
    native_connectors.TCP,
    *(pytest.param(name, marks=pytest.mark.slow) for name in libraries.TABLE),
]


@pytest.fixture(params=CONNECTORS)
async def edge(request, tmp_path, monkeypatch):
    # These are built for .venv. `make test-gpu` gives its Python its own.
    if request.param in libraries.TABLE and not request.node.get_closest_marker("gpu"):
        monkeypatch.syspath_prepend(paths.CONNECTORS)
    connector = edges.connector_named(request.param)
    endpoints.check([connector])
    (tmp_path / "token").write_text("secret\n")
    async with edges.Edge(handshake.Membership("r1", tmp_path / "token"), connector).listening() as edge:
        yield edge


@pytest.mark.parametrize("rows", [1, 400], ids=["inline", "payload"])
async def test_tensors_keep_their_type_shape_and_values(edge, torch, device, rows):
    grid = torch.arange(24.0, device=device).reshape(4, 6)
    sent = {name: grid.to(getattr(torch, name)).T[::2] for name in TYPES.split()} | {
        "ballast": torch.rand(rows, 400, dtype=torch.bfloat16, device=device).T,
        "scalar": torch.tensor(2.5, dtype=torch.bfloat16, device=device),
        "one of a column": grid[:1, 2],
        "empty": torch.empty(0, 3, device=device),
        "tracked": torch.ones(3, requires_grad=True, device=device) * 2,
        "conjugate": torch.tensor([1 + 2j], device=device).conj(),
    }
    (chunk,) = await edge.carry(await edge.dial(), [Chunk(tensors=sent)])
    for name, tensor in sent.items():
        back = tensors.to_torch(chunk.tensors[name], device)
        assert (back.device, back.dtype, back.shape) == (tensor.device, tensor.dtype, tensor.shape), name
        assert back.tolist() == tensor.tolist(), name
        back.zero_()
    assert chunk.tensors["scalar"] == 2.5


@pytest.mark.parametrize("count", [16, edges.LARGE // 4], ids=["inline", "over a window"])
async def test_a_buffer_that_is_updated_in_place_arrives_as_it_was_at_each_send(edge, torch, device, count):
    """As a graph's output is. Nothing here waits for the device, so kernels may still be queued at a send."""
    buffer, link = torch.arange(count, dtype=torch.int32, device=device), await edge.dial()

    async def send():
        with streams.StreamSender(link, edges.attempt_id("a"), edges.SENDER) as outlet:
            for _ in range(3):
                await outlet.send(Chunk(tensors={"x": buffer.add_(1)}))
            buffer.zero_()
            outlet.end()

    received, _ = await asyncio.gather(edges.collect(edge.inbox("a")), send())
    assert len(received) == 3
    for step, chunk in enumerate(received, 1):
        expected = torch.arange(step, count + step, dtype=torch.int32, device=device)
        assert torch.equal(tensors.to_torch(chunk.tensors["x"], device), expected)
