"""Model aliases, in the native gateway and in the head of a cell."""

import hashlib
import json
import random
import sys
from types import SimpleNamespace
from typing import Annotated

import aiohttp
import fastapi
import httpx
import openai
import pytest
from starlette.responses import JSONResponse

from omnistage_api.contract.gateway_settings import GatewaySettings
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.vllm_omni.plugin.middleware.screening import Screening
from omnistage_runtime.vllm_omni.plugin.middleware.voices import SharedVoices
from tests.support.gateway.plain_requests import CHAT, COMPLETIONS, PLAIN, VIDEOS, send
from tests.support.operator.simulated_cluster import serving
from tests.support.runtime import all_routes, commands, fake_pipelines, waits

pytestmark = pytest.mark.timeout(60)

ALIASES = ("tts-1", "whisper-1", "openai/gpt é")
SERVED = "org/modèle 1"
FIELD = "spec.gateway.modelAliases"


async def test_the_404_names_the_field_that_lists_aliases(pipeline):
    for path in PLAIN:
        response = await send(pipeline, path, {"model": "tts-1"})
        assert response.status_code == 404
        assert FIELD in response.json()["error"]["message"]


async def test_an_alias_works_on_every_native_route_and_responses_have_the_served_name(serve):
    manifest = all_routes.manifest()
    manifest["spec"]["gateway"] = {"modelAliases": list(ALIASES)}
    pipeline = await serve(manifest)
    for path in PLAIN:
        for alias in ALIASES:
            assert (await send(pipeline, path, {"model": alias})).status_code == 200
        assert (await send(pipeline, path, {"model": "tts-2"})).status_code == 404
    for path in (CHAT, COMPLETIONS):
        assert (await send(pipeline, path, {"model": "tts-1"})).json()["model"] == "doubles"
    job = await pipeline.http.post("/v1/videos", json=PLAIN[VIDEOS] | {"model": "tts-1"})
    assert job.json()["model"] == "doubles"


async def test_both_gateways_list_the_model_once_and_find_it_by_an_alias(start_gateway):
    client = (await start_gateway(model_aliases=ALIASES)).client
    assert [card.id async for card in client.models.list()] == ["doubles"]
    for alias in ALIASES:
        assert (await client.models.retrieve(alias)).id == "doubles"
    with pytest.raises(openai.NotFoundError, match=FIELD):
        await client.models.retrieve("tts-2")


def test_a_change_of_aliases_reaches_the_gateway_s_pods_and_restarts_no_stage():
    simulation = serving(2)
    simulation.manifest["spec"]["gateway"] = {"modelAliases": list(ALIASES)}
    assert simulation.settle() == []
    (deployment,) = simulation.observed.of_kind("Deployment")
    (container,) = deployment["spec"]["template"]["spec"]["containers"]
    environment = {variable["name"]: variable.get("value") for variable in container["env"]}
    assert GatewaySettings.from_environment(environment).model_aliases == ALIASES


@pytest.mark.processes
def test_run_serves_the_manifest_s_aliases(tmp_path):
    manifest = fake_pipelines.manifest(("thinker",))
    manifest["spec"]["gateway"] = {"modelAliases": ["gpt-4.1"]}
    (tmp_path / "manifest.json").write_text(json.dumps(manifest))
    with commands.run(tmp_path, "manifest.json") as command:
        body = PLAIN[CHAT] | {"model": "gpt-4.1"}
        response = httpx.post(f"{command.url()}/chat/completions", json=body, trust_env=False, timeout=30)
    assert response.json()["model"] == "doubles"


def upstream():
    """Reads requests with FastAPI, as vLLM-Omni does, and rejects another model in each of its two ways."""
    app = fastapi.FastAPI()

    @app.post("/v1/audio/speech")
    async def speech(body: dict, request: fastapi.Request):
        assert int(request.headers["content-length"]) == len(await request.body())
        if not body["input"]:
            return JSONResponse({"error": {"message": "The input is empty."}}, 400)
        if body["model"] not in (SERVED, "adapter"):
            return JSONResponse({"error": {"message": f"The model `{body['model']}` does not exist."}}, 404)
        return body

    @app.post("/v1/images/edits")
    async def edit(model: Annotated[str, fastapi.Form()], image: fastapi.UploadFile | None = None):
        if model != SERVED:
            raise fastapi.HTTPException(400, f"Model mismatch: request specifies '{model}'.")
        return {"model": model, "image": image and hashlib.sha256(await image.read()).hexdigest()}

    return app


@pytest.fixture
async def cell_gateway(proxy_servers):
    head = await proxy_servers.cell("a", middleware=lambda _: Screening(upstream()))
    return proxy_servers.gateway(head, options=GatewayOptions(model_aliases=ALIASES), model=SERVED)


@pytest.mark.parametrize("repeats", [1, 300_000])
async def test_a_head_resolves_an_alias_in_json_and_changes_nothing_else(cell_gateway, repeats):
    body = {"input": 'é "model": "tts-1"' * repeats, "extra_params": {"model": "tts-1"}, "speed": 0.1}
    found = await cell_gateway.json("POST", "/v1/audio/speech", json=body | {"model": "tts-1"})
    assert found == (200, body | {"model": SERVED})


@pytest.mark.parametrize("model_first", [True, False])
@pytest.mark.parametrize("size", [10, 3 << 20])
async def test_a_head_resolves_an_alias_in_a_multipart_form(cell_gateway, size, model_first):
    image = random.Random(1).randbytes(size)
    fields = [("model", ALIASES[2], None), ("image", image, "a.png")]
    form = aiohttp.FormData()
    for name, value, filename in fields if model_first else reversed(fields):
        form.add_field(name, value, filename=filename)
    found = await cell_gateway.json("POST", "/v1/images/edits", data=form)
    assert found == (200, {"model": SERVED, "image": hashlib.sha256(image).hexdigest()})


async def test_a_head_resolves_an_alias_in_a_urlencoded_form(cell_gateway):
    found = await cell_gateway.json("POST", "/v1/images/edits", data={"model": ALIASES[2]})
    assert found == (200, {"model": SERVED, "image": None})


async def test_a_head_names_the_field_only_where_upstream_rejects_the_model(cell_gateway):
    async def speak(model, text, **options):
        body = {"model": model, "input": text}
        return await cell_gateway.json("POST", "/v1/audio/speech", json=body, **options)

    for status, body in (
        await speak("tts-2", "Hi."),
        await speak("tts-2", "Hi.", headers={"X-Omnistage-Model-Names": json.dumps([SERVED, "tts-2"])}),
        await cell_gateway.json("POST", "/v1/images/edits", data={"model": "tts-2"}),
    ):
        assert (status, body["error"]["code"], body["error"]["param"]) == (404, "model_not_found", "model")
        assert FIELD in body["error"]["message"]
    assert await speak("adapter", "Hi.") == (200, {"model": "adapter", "input": "Hi."})
    assert await speak("adapter", "") == (400, {"error": {"message": "The input is empty."}})


async def test_a_head_resolves_aliases_in_a_websocket(proxy_servers):
    head = await proxy_servers.cell("a", middleware=Screening)
    gateway = proxy_servers.gateway(head, options=GatewayOptions(model_aliases=ALIASES), model=SERVED)
    async with gateway.http.ws_connect("/v1/realtime?model=tts-1&duplex=1") as client:
        server = await waits.with_timeout(head.sockets.get())
        assert dict(server.query_params) == {"model": SERVED, "duplex": "1"}
        for sent, received in [
            ({"type": "session.config", "model": "tts-1"}, {"type": "session.config", "model": SERVED}),
            ({"session": {"model": "whisper-1"}}, {"session": {"model": SERVED}}),
            ({"model": "other", "text": "tts-1"}, {"model": "other", "text": "tts-1"}),
        ]:
            await client.send_json(sent)
            assert await waits.with_timeout(server.receive_json()) == received


def test_a_head_reads_openai_s_voices_as_the_default_unless_the_model_has_them(monkeypatch):
    speech = SimpleNamespace(_is_default_voice=lambda voice, speakers: voice == "default")
    monkeypatch.setitem(sys.modules, "vllm_omni.entrypoints.openai.serving_speech", speech)
    SharedVoices(upstream())
    voices = ["default", "alloy", "nova", "vivian", "misspelt"]
    defaults = [voice for voice in voices if speech._is_default_voice(voice, {"nova", "vivian"})]
    assert defaults == ["default", "alloy"]
