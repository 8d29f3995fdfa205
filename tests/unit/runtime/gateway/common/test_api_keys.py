"""API keys: the file that holds them, and which requests each gateway accepts."""

import itertools
import logging

import aiohttp
import openai
import pytest

from omnistage_runtime.errors import RequestError, StartError
from omnistage_runtime.gateway.common import api_keys
from tests.support.runtime import either_gateway
from tests.support.runtime.waits import with_timeout

pytestmark = pytest.mark.timeout(60)

KEY = "sk-first-secret"
BEARER = {"Authorization": f"Bearer {KEY}"}
cells_only = pytest.mark.parametrize("start_gateway", ["cells"], indirect=True)


class Secret:
    """A Secret's volume, changed as the kubelet changes it, and a clock that has always moved on by then."""

    def __init__(self, folder):
        self._folder, self._version, self.path = folder, 0, folder / "keys"
        self.path.symlink_to("..data/keys")

    def write(self, content):
        self._version += 1
        (data := self._folder / f"..{self._version}").mkdir()
        if content is not None:
            (data / "keys").write_bytes(content)
        (link := self._folder / "..data_tmp").symlink_to(data.name)
        link.rename(self._folder / "..data")
        return self

    def keys(self):
        return api_keys.ApiKeys(self.path, lambda: self._version * api_keys.REREAD_SECONDS)


@pytest.fixture
def secret(tmp_path):
    return Secret(tmp_path).write(KEY.encode())


def accepted(known, *offers):
    def accepts(key):
        try:
            known.check({"authorization": f"bearer  {key}"})
        except RequestError:
            return False
        return True

    return [key for key in offers if accepts(key)]


@pytest.mark.parametrize(
    "content",
    [
        b"one\ntwo",
        b"\xef\xbb\xbfone\r\ntwo\r\n",
        b"\n  one \t\n\n\ntwo\xc2\xa0\n \n",
        b"one\rtwo\r",
        b"#\n# ours\none\ntwo\n",
        "one\r\ntwo\r\n".encode("utf-16"),
    ],
)
def test_a_file_gives_the_same_keys_however_it_was_saved(secret, content):
    offers = ("one", "two", "", "#", "on", "onetwo", "One", "\udcff")
    assert accepted(secret.write(content).keys(), *offers) == ["one", "two"]


def test_a_line_that_is_no_key_is_left_out_and_named_by_its_number(secret, caplog):
    known = secret.write(b"one\ntwo words\n\xff\n").keys()
    assert accepted(known, "one", "two", "two words") == ["one"]
    assert [record.args[0] for record in caplog.records if record.levelno == logging.WARNING] == [2, 3]
    assert "words" not in caplog.text


@pytest.mark.parametrize(("content", "cause"), [(b" \n", "no API key in"), (None, "cannot be read: No such")])
def test_a_gateway_does_not_start_without_a_key(secret, content, cause):
    with pytest.raises(StartError, match=cause):
        secret.write(content).keys()


async def test_a_request_needs_a_key_and_the_client_knows_the_rejection(start_gateway, secret, caplog):
    caplog.set_level(logging.DEBUG, "omnistage_runtime")
    gateway = await start_gateway(keys=secret.keys())
    with pytest.raises(openai.AuthenticationError) as raised:
        await gateway.client.with_options(api_key="sk-wrong").chat.completions.create(**either_gateway.chat())
    assert (raised.value.code, raised.value.response.headers["WWW-Authenticate"]) == (
        "invalid_api_key",
        "Bearer",
    )
    for headers in (BEARER, {"X-Api-Key": KEY}):
        assert (await gateway.ask(headers=headers)).status == 200
    assert "sk-" not in caplog.text + raised.value.response.text


async def test_only_probes_are_open_and_a_rejection_comes_before_the_body(start_gateway, secret):
    gateway = await start_gateway(keys=secret.keys())
    for path in ("/health", "/ready"):
        assert (await gateway.http.get(path)).status == 200
    closed = ("/v1/models", "/openapi.json", "/metrics/cells", "/v1/videos", "/nothing", "/health/", "/load")
    assert {(await gateway.http.get(path)).status for path in (*closed, "/metrics")} == {401}
    async with gateway.connection() as (reader, writer):
        writer.write(either_gateway.request_head(1 << 20, either_gateway.CHAT))
        assert b" 401 " in await with_timeout(reader.readline())


async def test_metrics_need_a_key_on_the_public_port_and_the_other_port_has_no_api(start_gateway, secret):
    gateway = await start_gateway(keys=secret.keys())
    assert "omnistage_" not in await (await gateway.http.get("/metrics")).text()
    assert "omnistage_responses" in await (await gateway.http.get("/metrics", headers=BEARER)).text()
    async with aiohttp.ClientSession(gateway.monitor) as monitor:
        assert [(await monitor.get(path)).status for path in ("/load", "/metrics")] == [200, 200]
        assert {(await monitor.get(path)).status for path in ("/", "/v1/models", "/openapi.json")} == {404}
        assert (await monitor.post(either_gateway.CHAT, json=either_gateway.chat())).status == 404


async def test_no_spelling_of_an_open_path_leads_to_a_closed_route(start_gateway, secret):
    gateway = await start_gateway(keys=secret.keys(), playground=True)
    targets = [
        *(
            f"{start}{up}v1/videos"
            for start in ("/health/", "/playground/")
            for up in ("../", "..%2F", "%2e%2e/")
        ),
        *("//v1/videos", "/v1/videos?/health", "/v1/videos#/health", "/v1/videos/%2e%2e/%2e%2e/health"),
        *("/metrics%2Fcells", "/metrics/./cells", "/health%0A", "/v1/models/../../health", "/v1/videos"),
    ]
    missing = ["/playground/..", "/playground%2F..", "/playground/__init__.py"]
    for method, target in itertools.product(("GET", "HEAD", "OPTIONS", "POST"), targets + missing):
        async with gateway.connection() as (reader, writer):
            writer.write(f"{method} {target} HTTP/1.1\r\nHost: x\r\n\r\n".encode())
            status = int((await with_timeout(reader.readline())).split()[1])
        assert status in ((404, 405) if target in missing else (401,)), (method, target)


async def test_keys_rotate_under_an_open_stream_and_an_empty_file_admits_no_one(
    start_gateway, secret, caplog
):
    gateway = await start_gateway(keys=secret.keys())
    gateway.client = gateway.client.with_options(api_key=KEY)
    chunks, finish = await gateway.stream()

    async def statuses(content):
        secret.write(content)
        offers = (BEARER, {"Authorization": "Bearer next"}, {})
        return [(await gateway.http.get("/v1/models", headers=offer)).status for offer in offers]

    assert await statuses(f"{KEY}\nnext\n".encode()) == [200, 200, 401]
    assert await statuses(b"next\n") == [401, 200, 401]
    assert await statuses(b"") == await statuses(None) == [503, 503, 503]
    assert [caplog.text.count(cause) for cause in ("There is no API key in", "cannot be read")] == [1, 1]
    assert await statuses(b"next\n") == [401, 200, 401]
    finish()
    assert "two" in "".join([chunk.choices[0].delta.content or "" async for chunk in chunks])


@cells_only
async def test_a_cell_never_sees_the_key(start_gateway, secret):
    gateway = await start_gateway(keys=secret.keys())
    _, echo = await gateway.gateway.json("POST", "/tokenize", headers=BEARER | {"X-Api-Key": KEY})
    assert KEY not in str(echo["headers"])


@cells_only
async def test_a_websocket_needs_a_key_which_a_browser_sends_as_a_subprotocol(start_gateway, secret, caplog):
    gateway = await start_gateway(keys=secret.keys())
    for offer in ({}, {"protocols": ["realtime", f"{api_keys.PROTOCOL_PREFIX}sk-wrong"]}):
        with pytest.raises(aiohttp.WSServerHandshakeError, match="401"):
            await gateway.http.ws_connect("/v1/realtime", **offer)
    for offer in ({"headers": BEARER}, {"protocols": ["realtime", api_keys.PROTOCOL_PREFIX + KEY]}):
        client = await gateway.http.ws_connect("/v1/realtime", **offer)
        head = await with_timeout(gateway.cell.sockets.get())
        assert KEY not in str(head.headers.items())
    assert client.protocol == "realtime"
    assert "sk-" not in caplog.text


async def test_a_key_in_a_header_that_is_not_http_stays_out_of_the_log(start_gateway, secret, caplog):
    async with (await start_gateway(keys=secret.keys())).connection() as (reader, writer):
        writer.write(either_gateway.request_head(0, either_gateway.CHAT, f"Authorization: Bearer {KEY}\r"))
        assert b" 400 " in await with_timeout(reader.readline())
    assert KEY not in caplog.text
