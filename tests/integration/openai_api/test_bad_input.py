"""Invalid input on every route: it gets an error in OpenAI's format, and cannot inject markup or logs."""

import asyncio
import json
import logging
import re

import httpx
import pydantic
import pytest

from omnistage_runtime.connectors import frames
from omnistage_runtime.gateway.common import models
from omnistage_runtime.gateway.http import http_server
from omnistage_runtime.gateway.native.parsing import bodies
from omnistage_runtime.gateway.native.routes.chat import protocol
from omnistage_runtime.telemetry import logs
from tests.support.runtime import all_routes, in_process
from tests.support.runtime.payloads import user_messages

pytestmark = pytest.mark.timeout(120)

CHAT = {"model": "doubles", "messages": user_messages("hi")}
JSON = {"Content-Type": "application/json"}
FORM = {"Content-Type": "multipart/form-data; boundary=b"}
PART = b'--b\r\nContent-Disposition: form-data; name="model"\r\n\r\ndoubles\r\n'
FILE = b'--b\r\nContent-Disposition: form-data; name="file"; filename="a"\r\n\r\n'
HALF = "\ud83d"

# Headers, a body, the status, and some of the words.
BAD_JSON = [
    (JSON, "{", 400, "not valid JSON"),
    (JSON, "", 400, "JSON"),
    (JSON, "[]", 400, "must be a JSON object"),
    (JSON, "null", 400, "must be a JSON object"),
    (JSON, b'{"model": "\xff"}', 400, "can't decode byte 0xff"),
    (JSON, "[" * 100_000, 400, "nested more than 64 deep"),
    (JSON, '{"metadata": ' + "[" * 65 + "]" * 65 + "}", 400, "'metadata' is nested more than 64 deep"),
    (JSON, "[" + "0," * 300_000 + "0]", 413, "more than 300,000 JSON values"),
    (JSON, '{"a": [{"b": NaN}]}', 400, "'a[0].b' must be a finite number"),
    (JSON, '{"a": 1e999}', 400, "'a' must be a finite number"),
    (JSON, json.dumps({"a": 2**64}), 400, "'a' must fit in 64 bits"),
    (JSON, '{"a": ' + "9" * 5000 + "}", 400, "not valid JSON"),
    (JSON, json.dumps({"a": [HALF]}), 400, "'a[0]' is not valid Unicode"),
    (JSON, json.dumps({HALF: 1}), 400, "has a key that is not valid Unicode"),
    (JSON | {"Content-Encoding": "gzip"}, "{}", 415, "no Content-Encoding"),
]
BAD_FORMS = [
    ({"Content-Type": "multipart/form-data"}, PART, 400, "Missing boundary"),
    (FORM, "not a form", 400, "cannot be read"),
    (FORM, b"--b\r\nnot a header\r\n", 400, "Invalid multipart data"),
    (FORM, "", 400, "ends before its closing boundary"),
    (FORM, PART + FILE + all_routes.AUDIO, 400, "ends before its closing boundary"),
    (FORM, b"--b\r\nContent-Type: text/plain\r\n\r\nx\r\n--b--", 400, '"name" must be provided'),
    (FORM, PART * 1001 + b"--b--", 400, "Too many fields"),
    (
        FORM,
        PART.replace(b"\r\n\r\n", b"\r\nX: " + b"x" * 100_000 + b"\r\n\r\n") + b"--b--",
        400,
        "cannot be read",
    ),
    (FORM | {"Content-Encoding": "br"}, PART, 415, "no Content-Encoding"),
]


def message_of(response, status):
    error = response.json()["error"]
    assert response.status_code == status, error
    assert error["type"] == ("server_error" if status >= 500 else "invalid_request_error")
    assert error.keys() == {"message", "type", "param", "code"}
    assert re.fullmatch(r"[0-9a-f]{32}", response.headers["X-Request-Id"])
    return error["message"]


async def posts(pipeline, media_type):
    """The paths that take a body of this type."""
    paths = (await pipeline.http.get("/openapi.json")).json()["paths"]
    return [
        path
        for path, item in paths.items()
        if "post" in item and media_type in item["post"]["requestBody"]["content"]
    ]


async def raw(pipeline, request):
    """The answer to bytes that no client would send. The connection stays open until it has come."""
    reader, writer = await asyncio.open_connection(in_process.HOST, pipeline.port)
    writer.write(request)
    status, *lines = (await reader.readuntil(b"\r\n\r\n")).decode().strip().split("\r\n")
    headers = httpx.Headers([line.split(": ", 1) for line in lines])
    content = await reader.readexactly(int(headers["Content-Length"]))
    writer.close()
    return httpx.Response(int(status.split()[1]), headers=headers, content=content)


@pytest.mark.processes
@pytest.mark.parametrize(
    ("media_type", "cases", "count"),
    [("application/json", BAD_JSON, 6), ("multipart/form-data", BAD_FORMS, 4)],
)
async def test_a_malformed_body_is_rejected_on_every_route(pipeline, subtests, media_type, cases, count):
    paths = await posts(pipeline, media_type)
    assert len(paths) >= count
    for path in paths:
        for headers, body, status, words in cases:
            with subtests.test(f"{path}: {words}"):
                assert words in message_of(
                    await pipeline.http.post(path, content=body, headers=headers), status
                )
    assert pipeline.used() == []


async def test_a_wrong_path_method_or_content_type_is_rejected(pipeline):
    http = pipeline.http
    assert message_of(await http.post("/v1/embeddings"), 404) == "Not Found: POST /v1/embeddings"
    response = await http.get("/v1/audio/speech")
    assert message_of(response, 405) == "Method Not Allowed: GET /v1/audio/speech"
    assert response.headers["Allow"] == "POST"
    for headers in ({}, {"Content-Type": "text/plain"}, FORM, {"Content-Type": b"\xff;;="}):
        response = await http.post("/v1/chat/completions", content=json.dumps(CHAT), headers=headers)
        assert "Content-Type: application/json" in message_of(response, 400)
    response = await http.post("/v1/audio/transcriptions", json={"model": "doubles"})
    assert "Content-Type: multipart/form-data" in message_of(response, 400)
    response = await http.post("/v1/audio/transcriptions", data={"model": "doubles"})
    assert message_of(response, 400) == "The field 'file' is required."


async def test_what_is_not_http_is_rejected(pipeline, subtests):
    post = b"POST /v1/audio/speech HTTP/1.1\r\nHost: a\r\n"
    for request in [
        b"hello\r\n\r\n",
        post + b"Content-Length: many\r\n\r\n",
        post + b"Content-Length: 1\r\nContent-Length: 2\r\n\r\n",
        post + b"Transfer-Encoding: chunked\r\n\r\nnot a length\r\n",
        post + b"X: \x00\r\n\r\n",
        post + b"X: " + b"x" * http_server.MAX_HEAD_BYTES,
    ]:
        with subtests.test(ascii(request[:80])):
            assert "not valid HTTP" in message_of(await raw(pipeline, request), 400)
    assert "Not Found" in message_of(await raw(pipeline, b"GET /%ff%00 HTTP/1.1\r\nHost: [\r\n\r\n"), 404)


async def test_a_body_that_is_declared_too_large_is_rejected_before_it_is_sent(pipeline):
    for headers, mebibytes in [(JSON, 128), (FORM, 256)]:
        kind = headers["Content-Type"]
        for path in await posts(pipeline, kind.partition(";")[0]):
            length = f"Content-Length: {(mebibytes << 20) + 1}"
            head = f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Type: {kind}\r\n{length}"
            response = await raw(pipeline, f"{head}\r\n\r\n".encode())
            assert message_of(response, 413) == f"The body is larger than {mebibytes} MiB."


async def test_a_body_of_no_declared_length_is_rejected_as_it_passes_the_limit(pipeline, monkeypatch):
    monkeypatch.setattr(bodies, "MAX_JSON_BYTES", 0x100)
    head = b"POST /v1/audio/speech HTTP/1.1\r\nHost: a\r\nTransfer-Encoding: chunked\r\n\r\n"
    assert "larger than" in message_of(await raw(pipeline, head + b"101\r\n" + b" " * 0x101), 413)


async def test_text_that_no_stage_could_receive_is_rejected(pipeline, monkeypatch):
    monkeypatch.setattr(frames, "MAX_HEADER_BYTES", 1 << 20)
    huge = {"a": "x" * (1 << 20)}
    for path, body in [
        ("/v1/chat/completions", CHAT | {"chat_template_kwargs": huge}),
        ("/v1/images/generations", {"prompt": "a", "extra_params": huge}),
        ("/v1/videos", {"prompt": "a", "extra_params": huge}),
    ]:
        assert "text is larger than 1 MiB" in message_of(await pipeline.http.post(path, json=body), 413)


@pytest.mark.parametrize(
    "fields",
    [
        {"modalities": [0] * 50},
        {"messages": user_messages([{"type": 0}] * 50) * 50},
        {"logit_bias": {f"a{number}": 0 for number in range(50)}},
        {f"a{number}": 0 for number in range(1000)},
    ],
)
def test_the_work_of_a_rejection_does_not_grow_with_the_number_of_mistakes(fields):
    with pytest.raises(pydantic.ValidationError) as raised:
        protocol.ChatRequest.model_validate(CHAT | fields)
    assert raised.value.error_count() == 1


async def test_json_as_an_editor_saves_it_is_read(pipeline):
    body = json.dumps(CHAT, indent=2).replace("\n", "\r\n").encode("utf-8-sig")
    headers = {"Content-Type": "Application/JSON; charset=utf-8"}
    response = await pipeline.http.post("/v1/chat/completions", content=body, headers=headers)
    assert response.json()["choices"][0]["message"]["content"] == all_routes.ANSWER


async def test_an_error_quotes_only_the_ends_of_a_long_text(pipeline):
    response = await pipeline.http.post("/v1/chat/completions", json=CHAT | {"x" * 100_000: 1})
    assert message_of(response, 400).endswith("xxx' is not supported.")
    assert len(response.content) < 5000


async def test_a_failure_is_logged_under_the_response_s_id_and_its_text_forges_no_line(
    pipeline, monkeypatch, caplog
):
    def fail(asked, served):
        raise ValueError(asked)

    response = await pipeline.http.post("/v1/images/generations", json={"prompt": "fail@painter"})
    assert "painter" in message_of(response, 500)
    assert f"Request {response.headers['X-Request-Id']} failed" in caplog.text

    caplog.clear()
    caplog.handler.setFormatter(logs.EscapingFormatter("%(levelname)s %(message)s"))
    monkeypatch.setattr(models, "check_name", fail)
    forged = "a\nINFO all is well\rINFO\x1b[2K\u2028INFO\r\nSet-Cookie: a=b"
    with caplog.at_level(logging.ERROR):
        response = await pipeline.http.post("/v1/chat/completions", json=CHAT | {"model": forged})
    assert message_of(response, 500) == "The gateway failed; its log has the details."
    assert "Set-Cookie" not in response.headers
    first, *others = caplog.text.splitlines()
    assert first == f"ERROR Request {response.headers['X-Request-Id']} failed"
    assert all(line.startswith("| ") and line.isprintable() for line in others)
    assert others[-2] == r"| INFO all is well\rINFO\x1b[2K\u2028INFO\r"


async def test_every_route_with_a_body_bounds_it(pipeline):
    for path, item in (await pipeline.http.get("/openapi.json")).json()["paths"].items():
        if "post" in item:
            media_type = next(iter(item["post"]["requestBody"]["content"]))
            head = (
                f"POST {path} HTTP/1.1\r\nHost: a\r\nContent-Type: {media_type}\r\nContent-Length: {1 << 30}"
            )
            assert "larger than" in message_of(await raw(pipeline, f"{head}\r\n\r\n".encode()), 413)
