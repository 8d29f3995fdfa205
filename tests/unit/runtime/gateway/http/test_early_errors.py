"""A client that is rejected while it uploads gets the error, and not a reset connection."""

import asyncio
import json
import subprocess
import urllib.error
import urllib.request

import httpx
import pytest
import requests

from omnistage_runtime.gateway.common.api_keys import ApiKeys
from tests.support.runtime import either_gateway
from tests.support.runtime.waits import TIMEOUT_SECONDS

pytestmark = [pytest.mark.processes, pytest.mark.timeout(120)]

MIB = 1 << 20
STYLES = {
    "keep-alive": {},
    "close": {"Connection": "close"},
    "expect": {"Connection": "close", "Expect": "100-continue"},
}


def post_with_urllib(url, headers, file, chunked):
    length = {} if chunked else {"Content-Length": str(file.stat().st_size)}
    opener = urllib.request.build_opener(urllib.request.ProxyHandler({}))
    with file.open("rb") as body, pytest.raises(urllib.error.HTTPError) as raised:
        opener.open(urllib.request.Request(url, pieces(body), headers | length), timeout=TIMEOUT_SECONDS)
    with raised.value as response:
        return response.status, response.read()


def post_with_requests(url, headers, file, chunked):
    with file.open("rb") as body, requests.Session() as session:
        session.trust_env = False
        response = session.post(
            url, pieces(body) if chunked else body, headers=headers, timeout=TIMEOUT_SECONDS
        )
    return response.status_code, response.content


def post_with_httpx(url, headers, file, chunked):
    with (
        file.open("rb") as body,
        httpx.Client(verify=False, trust_env=False, timeout=TIMEOUT_SECONDS) as client,
    ):
        response = client.post(url, content=pieces(body) if chunked else body, headers=headers)
    return response.status_code, response.content


def post_with_curl(url, headers, file, chunked):
    # An empty value takes away a header that curl would add.
    headers = {"Expect": ""} | headers | ({"Transfer-Encoding": "chunked"} if chunked else {})
    options = [f"-H{name}:{value}" for name, value in headers.items()]
    command = ["curl", "-sS", "--noproxy", "*", "-w", "%{http_code}", "-XPOST", "-T", file, *options, url]
    output = subprocess.check_output(command, timeout=TIMEOUT_SECONDS)
    return int(output[-3:]), output[:-3]


CLIENTS = (post_with_urllib, post_with_requests, post_with_httpx, post_with_curl)


def pieces(body):
    while piece := body.read(MIB):
        yield piece


def sparse_file(folder, size):
    with (folder / "body").open("wb") as file:
        file.truncate(size)
    return folder / "body"


async def assert_rejected(status, post, url, file, chunked=False, style="close"):
    headers = {"Content-Type": "application/json"} | STYLES[style]
    received, body = await asyncio.to_thread(post, url, headers, file, chunked)
    assert received == status
    assert json.loads(body)["error"]["message"]


@pytest.mark.parametrize("status", [401, 404, 429])
async def test_every_client_gets_an_early_error(start_gateway, tmp_path, subtests, status):
    (tmp_path / "keys").write_text("key")
    gateway = await start_gateway(max_requests=1, keys=ApiKeys(tmp_path / "keys") if status == 401 else None)
    # A stream that nothing refers to would be closed, and give its slot back.
    _stream = await gateway.stream() if status == 429 else None
    url = gateway.url + ("/v1/unknown" if status == 404 else either_gateway.CHAT)
    file = sparse_file(tmp_path, 16 * MIB)
    for post in CLIENTS:
        for style in STYLES:
            for chunked in (False, True):
                with subtests.test(client=post.__name__, style=style, chunked=chunked):
                    await assert_rejected(status, post, url, file, chunked, style)


@pytest.mark.parametrize("start_gateway", ["native"], indirect=True)
async def test_every_client_gets_a_413(start_gateway, tmp_path, subtests):
    gateway = await start_gateway()
    url = gateway.url + either_gateway.CHAT
    file = sparse_file(tmp_path, 160 * MIB)
    for post in CLIENTS:
        with subtests.test(client=post.__name__):
            await assert_rejected(413, post, url, file)
    await assert_rejected(413, post_with_urllib, url, file, chunked=True)
