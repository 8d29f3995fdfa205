"""The playground is served only where it is asked for."""

import httpx
import pytest

from omnistage_runtime.gateway import app
from omnistage_runtime.gateway.common.admission import AdmissionController
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.native.backend import NativeBackend


@pytest.mark.parametrize(
    ("options", "status"), [(GatewayOptions(), 404), (GatewayOptions(playground=True), 200)]
)
async def test_it_is_off_by_default_and_gives_only_its_own_files(start, options, status):
    backend = NativeBackend((await start(["thinker"])).replicas)
    transport = httpx.ASGITransport(app.create(backend, options, AdmissionController(options)))
    async with httpx.AsyncClient(transport=transport, base_url="http://gateway") as http:
        paths = ["/", "/playground/page.js", "/playground/__init__.py", "/playground/..%2Fapp.py"]
        assert [(await http.get(path)).status_code for path in paths] == [status, status, 404, 404]
