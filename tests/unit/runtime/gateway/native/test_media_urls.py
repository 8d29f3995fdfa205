"""Media URLs, against servers that the tests start on loopback."""

import asyncio
import base64
import contextlib
import gzip
import socket
import tracemalloc

import pytest
from aiohttp import test_utils, web
from yarl import URL

from omnistage_api import loader
from omnistage_api.errors import ManifestError
from omnistage_runtime import media_hosts
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common.options import GatewayOptions
from omnistage_runtime.gateway.native import media_urls
from tests.support.runtime import fake_pipelines

pytestmark = pytest.mark.timeout(60)

DATA = bytes(range(256))
SECRET = "hunter2"


class MediaServer:
    """Answers by the first step of the path, and remembers what it was asked."""

    def __init__(self):
        self.asked, self.server = [], test_utils.RawTestServer(self._answer)

    @property
    def host(self):
        return f"127.0.0.1:{self.server.port}"

    def url(self, path):
        return f"http://{self.host}/{path}"

    async def _answer(self, request):
        self.asked.append(request)
        match request.path.split("/")[1]:
            case "file":
                return web.Response(body=DATA)
            case "moved":
                return web.Response(status=302, headers={"Location": request.query.get("to", "moved")})
            case "zeros":
                body = gzip.compress(bytes(1 << 20)) * int(request.query["mib"])
                return web.Response(body=body, headers={"Content-Encoding": "gzip"})
            case "endless" | "slow" | "short" | "huge" as kind:
                return await self._stream(request, kind)
        return web.Response(status=404, text=SECRET)

    async def _stream(self, request, kind):
        response = web.StreamResponse()
        response.content_length = {"short": 1000, "huge": 1 << 40}.get(kind)
        await response.prepare(request)
        with contextlib.suppress(ConnectionError):
            while kind != "short":
                await response.write(bytes(1 << 16) if kind == "endless" else b"x")
                await asyncio.sleep(0 if kind == "endless" else 0.01)
            request.transport.close()
        return response


@pytest.fixture
async def media_servers():
    allowed, other = MediaServer(), MediaServer()
    async with allowed.server, other.server:
        yield allowed, other


async def load(url, *media_servers):
    return await media_urls.load(
        url, "image", GatewayOptions(media_hosts=tuple(site.host for site in media_servers))
    )


async def rejection(url, *media_servers, status=400):
    with pytest.raises(RequestError) as raised:
        await load(url, *media_servers)
    assert (raised.value.status, raised.value.param) == (status, "image")
    assert SECRET not in raised.value.message
    return raised.value.message


async def test_a_data_url_may_be_wrapped_unpadded_or_url_safe():
    for digits in (
        base64.b64encode(DATA),
        base64.encodebytes(DATA).replace(b"\n", b"\r\n"),
        base64.urlsafe_b64encode(DATA).rstrip(b"="),
    ):
        assert await load(f"DATA:audio/webm;codecs=opus;base64,{digits.decode()}") == DATA
    assert await load("data:video/webm;codecs=vp8,opus;base64,AAEC") == DATA[:3]


@pytest.mark.parametrize("piece", [1, 3, 4, 7])
def test_base64_reads_the_same_wherever_its_pieces_end(monkeypatch, piece):
    monkeypatch.setattr(media_urls, "_BASE64_PIECE", piece)
    for length in range(8):
        written = base64.b64encode(data := bytes(range(248, 248 + length))).decode()
        for text in (written, written.rstrip("="), written + "=====\r\n", " ".join(written)):
            assert media_urls.from_base64(text) == data
    for text in ("AA==AAAA", "AAA=AAA=", "AAAA=AA", "AAAAA", "AA*A", "AAAé"):
        with pytest.raises(ValueError, match=r"(?i)padding|base64|ASCII"):
            media_urls.from_base64(text)


async def test_a_data_url_takes_little_more_memory_than_its_file():
    url = "data:;base64," + base64.encodebytes(bytes(size := 8 << 20)).decode()
    tracemalloc.start()
    try:
        assert len(await load(url)) == size
        assert tracemalloc.get_traced_memory()[1] < 1.5 * size
    finally:
        tracemalloc.stop()


async def test_what_is_no_url_of_a_known_kind_is_rejected(media_servers, tmp_path):
    site, _ = media_servers
    (file := tmp_path / "cat.png").write_bytes(DATA)
    for url, words in [
        ("data:image/png;base64,AA*A", "not valid base64"),
        ("data:image/png;base64,\ud83d", "not valid base64"),
        ("data:image/png,AAAA", "must begin with data:TYPE;base64"),
        (file.as_uri(), "not a data, http or https URL"),
        (str(file), "not a data, http or https URL"),
        (f"ftp://{site.host}/file", "not a data, http or https URL"),
        ("http://127.0.0.1:port/", "not a data, http or https URL"),
        ("http://[", "not a data, http or https URL"),
        (site.url("\ud83d"), "not a data, http or https URL"),
        ("", "not a data, http or https URL"),
        ("A" * 10_000, "longer than 8192 characters"),
    ]:
        assert words in await rejection(url, site), url
    assert site.asked == []


async def test_an_allowed_host_gets_the_url_as_it_was_signed(media_servers):
    site, _ = media_servers
    assert await load(f"http://ada:{SECRET}@{site.host}/file/a%2Fb é?sig=x%2Fy%3D", site) == DATA
    assert site.asked[0].raw_path == "/file/a%2Fb%20%C3%A9?sig=x%2Fy%3D"
    assert site.asked[0].headers["Authorization"].startswith("Basic ")


async def test_another_host_gets_no_request_however_it_is_named(media_servers, monkeypatch):
    site, other = media_servers
    for name in ("http_proxy", "HTTP_PROXY", "all_proxy"):
        monkeypatch.setenv(name, other.url(""))
    for name in ("no_proxy", "NO_PROXY"):
        monkeypatch.delenv(name, raising=False)
    assert await load(site.url("file"), site) == DATA
    cause = f"it names '{other.host}', which is not in spec.gateway.mediaHosts"
    assert await rejection(other.url(f"file?key={SECRET}")) == f"The URL in 'image' cannot be read: {cause}."
    for url in (other.url(f"file#@{site.host}"), f"http://{site.host}@{other.host}/file"):
        assert f"it names '{other.host}'" in await rejection(url, site)
    for target in (other.url("file"), f"//ada:{SECRET}@{other.host}/file"):
        assert f"it redirects to '{other.host}'" in await rejection(site.url(f"moved?to={target}"), site)
    assert other.asked == []


async def test_redirects_are_followed_among_allowed_hosts_without_the_password(media_servers, tmp_path):
    site, other = media_servers
    assert await load(site.url("moved?to=/file"), site) == DATA
    assert await load(f"http://ada:{SECRET}@{site.host}/moved?to={other.url('file')}", site, other) == DATA
    assert "Authorization" not in other.asked[0].headers
    assert "redirects more than 5 times" in await rejection(site.url("moved"), site)
    assert "not an http(s) URL" in await rejection(site.url(f"moved?to={tmp_path.as_uri()}"), site)


async def test_a_failure_names_the_host_and_the_cause(media_servers, monkeypatch):
    site, _ = media_servers
    for url, words in [
        (f"http://ada:{SECRET}@{site.host}/none?key={SECRET}", "responded with the status 404"),
        (site.url("short"), "closed the connection before the end of its response"),
        (f"https://{site.host}/file", "failed the TLS handshake"),
    ]:
        assert f"'{site.host}' {words}" in await rejection(url, site)
    with socket.socket() as deaf:
        deaf.bind(("127.0.0.1", 0))
        host = f"127.0.0.1:{deaf.getsockname()[1]}"
        with pytest.raises(RequestError, match="did not accept a connection"):
            await media_urls.load(f"http://{host}/", "image", GatewayOptions(media_hosts=(host,)))
    monkeypatch.setattr(media_urls, "MAX_SECONDS", 0.05)
    assert "did not send the whole file in 0.05 s" in await rejection(site.url("slow"), site)


async def test_a_large_body_is_rejected_before_it_is_held(media_servers, monkeypatch):
    site, _ = media_servers
    monkeypatch.setattr(media_urls, "MAX_BYTES", 1 << 20)
    assert await load(site.url("zeros?mib=1"), site) == bytes(1 << 20)
    tracemalloc.start()
    try:
        for path in ("huge", "endless", "zeros?mib=500"):
            assert "larger than 1 MiB" in await rejection(site.url(path), site, status=413)
        assert tracemalloc.get_traced_memory()[1] < 50 << 20
    finally:
        tracemalloc.stop()


@pytest.mark.parametrize(
    ("entry", "allowed", "refused"),
    [
        ("a.test", "http://a.test https://A.Test:443", "http://a.test:443 http://b.a.test http://a.test.b"),
        ("a.test:443", "https://a.test http://a.test:443", "http://a.test https://a.test:4430"),
        ("*.a.test", "http://b.a.test https://c.b.a.test", "http://a.test http://ba.test http://b%00.a.test"),
        ("*.a.test:81", "http://b.a.test:81", "http://b.a.test http://.a.test:81"),
        ("[::1]:81", "http://[::1]:81", "http://[::1] http://[::2]:81"),
    ],
)
def test_what_an_entry_allows(entry, allowed, refused):
    urls = [*allowed.split(), *refused.split()]
    assert [
        url for url in urls if media_hosts.allows(hosts(entry), URL(url, encoded=True))
    ] == allowed.split()


@pytest.mark.parametrize("entry", ["https://a.test", "a.test/x", "A.test", "*", "a.*.test", "*.0.1", "a:0"])
def test_a_manifest_s_entry_is_a_host_and_no_more(entry):
    with pytest.raises(ManifestError, match=r"spec.gateway.mediaHosts\[0\]: .*such as"):
        hosts(entry)


def hosts(entry):
    manifest = fake_pipelines.manifest()
    manifest["spec"]["gateway"] = {"mediaHosts": [entry]}
    return loader.parse(manifest).spec.gateway.media_hosts
