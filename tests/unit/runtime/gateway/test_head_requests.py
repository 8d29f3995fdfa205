"""`HEAD` gets what `GET` does, less the body, wherever `GET` needs no stage."""

import aiohttp


async def test_probes_and_lookups_take_head(start_gateway, subtests):
    gateway = await start_gateway()
    paths = ["/health", "/ready", "/metrics", "/v1/models", "/v1/models/doubles"]
    urls = [gateway.url + path for path in paths] + [gateway.monitor + path for path in ("/load", "/metrics")]
    async with aiohttp.ClientSession() as session:
        for url in urls:
            with subtests.test(url):
                async with session.head(url) as head, session.get(url) as get:
                    assert (head.status, head.content_type) == (200, get.content_type)


async def test_head_tells_of_an_unready_gateway_and_has_no_body(start_gateway):
    gateway = await start_gateway(awake=False)
    async with gateway.connection() as (reader, writer):
        writer.write(b"HEAD /health HTTP/1.1\r\nHost: x\r\nConnection: close\r\n\r\n")
        response = await reader.read()
    assert response.startswith(b"HTTP/1.1 503 ")
    assert response.endswith(b"\r\n\r\n")
