"""The pages of metrics on a gateway's admin port."""

import aiohttp
from starlette.responses import Response


async def test_the_admin_port_has_current_gauges_and_the_metrics_of_the_cells(proxy_servers):
    async def respond(request):
        return Response("waiting 3\n", media_type="text/plain")

    cell = await proxy_servers.cell("a")
    cell.answer = respond
    gateway = proxy_servers.gateway(cell)
    async with aiohttp.ClientSession(gateway.monitor, raise_for_status=True) as admin:
        own_page = await (await admin.get("/metrics")).text()
        cells_page = await (await admin.get("/metrics/cells")).text()
    assert 'omnistage_cell_requests_active{cell="a"} 0.0\n' in own_page
    assert 'waiting{cell="a"} 3\n' in cells_page
