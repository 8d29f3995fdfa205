"""The gateway's allow-list against the routes that vLLM and vLLM-Omni declare.

They are read from the source, since a running server has only those that its model and flags turn on.
"""

import ast
import importlib.util
import re
from pathlib import Path

import pytest

from hack import paths
from omnistage_api.contract import cell_routes

pytestmark = pytest.mark.upstream

HIDDEN = {
    "the gateway has its own": "/health /ready /v1/models /metrics",
    "they describe one server": """
        /load /ping /readyz /version /docs /server_info /tokenizer_info /get_world_size /weight_info
        /is_paused /is_sleeping /is_scaling_elastic_ep /fault_tolerance/status
        app.swagger_ui_oauth2_redirect_url""",
    "they change one server": """
        /v1/omni/sleep /v1/omni/wakeup /sleep /wake_up /pause /resume /abort_requests /collective_rpc
        /start_profile /stop_profile /scale_elastic_ep /fault_tolerance/apply
        /reset_encoder_cache /reset_mm_cache /reset_prefix_cache /v1/load_lora_adapter /v1/unload_lora_adapter
        /init_weight_transfer_engine /start_weight_update /start_draft_weight_update /update_weights
        /update_weight_version /finish_weight_update""",
    "SageMaker's alias of other routes, whose headers also manage sessions in one server": "/invocations",
}
VERBS = ("get", "post", "put", "patch", "delete", "websocket", "api_route")


def declared(package):
    """(verb, path) of each decorated handler."""
    for file in (package / "entrypoints").rglob("*.py"):
        if re.search(r"@\w*(router|app)\.", source := file.read_text()):
            for node in ast.walk(ast.parse(source)):
                for call in getattr(node, "decorator_list", ()):
                    if isinstance(call, ast.Call) and getattr(call.func, "attr", None) in VERBS:
                        yield call.func.attr, re.sub(r"\{.*?\}", "{id}", ast.unparse(call.args[0]).strip("'"))


@pytest.mark.parametrize(
    "omni",
    [paths.VLLM_OMNI, pytest.param(paths.VLLM_OMNI_NEXT, marks=pytest.mark.slow)],
    ids=["pinned", "next"],
)
def test_every_route_is_allowed_or_knowingly_hidden(omni):
    vllm = Path(importlib.util.find_spec("vllm").origin).parent
    upstream = {*declared(vllm), *declared(omni / "vllm_omni")}
    hidden = {path for listed in HIDDEN.values() for path in listed.split()}
    sockets = (cell_routes.RoutingPolicy.SOCKET, cell_routes.RoutingPolicy.DUPLEX)
    allowed = {
        ("websocket" if r.policy in sockets else r.method.lower(), r.path) for r in cell_routes.ALLOWED
    }
    assert allowed == {(verb, path) for verb, path in upstream if path not in hidden}
