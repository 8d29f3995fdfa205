"""Video jobs and sessions, which live in one cell and are reached through any gateway."""

import openai
import pytest
from starlette.responses import JSONResponse

pytestmark = pytest.mark.filterwarnings("ignore::DeprecationWarning")


async def test_a_job_is_reached_through_a_gateway_of_another_revision_while_its_cell_drains(proxy_servers):
    old, new = await proxy_servers.cell("old.1"), await proxy_servers.cell("new")
    job = await proxy_servers.gateway(old).client.videos.create(prompt="a cat")
    videos = proxy_servers.gateway(old.head._replace(own_revision=False, ready=False), new).client.videos
    assert await videos.retrieve(job.id) == job
    assert (await videos.download_content(job.id)).content == b"film of a cat"
    assert [listed.id async for listed in videos.list()] == [job.id]
    assert (await videos.delete(job.id)).id == job.id
    with pytest.raises(openai.NotFoundError):
        await videos.retrieve(job.id)


async def test_a_job_whose_cell_is_gone_says_so(proxy_servers):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")
    gateway = proxy_servers.gateway(a, b)
    job = await gateway.client.videos.create(prompt="a cat")
    a.die()
    assert (await gateway.json("GET", f"/v1/videos/{job.id}"))[0] == 503
    gateway.set_heads(b)
    for path in (f"/v1/videos/{job.id}", f"/v1/videos/{job.id}/content", f"/v1/videos?after={job.id}"):
        status, body = await gateway.json("GET", path)
        assert (status, body["error"]["code"]) == (410, "cell_gone")
        assert "The cell a is gone" in body["error"]["message"]
    assert (await proxy_servers.gateway().json("GET", f"/v1/videos/{job.id}"))[0] == 503


async def test_an_id_cannot_name_an_address(proxy_servers):
    known, unknown = await proxy_servers.cell("a"), await proxy_servers.cell("b")
    gateway = proxy_servers.gateway(known)
    ids = {f"x.{unknown.head.host}:{unknown.head.port}": 410, "x.b": 410, "x": 404, ".a": 404}
    assert {id: (await gateway.json("GET", f"/v1/videos/{id}"))[0] for id in ids} == ids
    assert known.seen == unknown.seen == []


@pytest.mark.parametrize("order", ["asc", "desc"])
async def test_pages_from_any_gateway_hold_every_job_once_and_in_order(proxy_servers, order):
    a, b, starting = [await proxy_servers.cell(name) for name in ("a", "b", "starting")]
    starting.stop_listening()
    gateways = proxy_servers.gateway(a, b), proxy_servers.gateway(starting.head._replace(ready=False), b, a)
    made = [await gateways[0].client.videos.create(prompt=str(n)) for n in range(7)]
    assert (len(a.jobs), len(b.jobs)) == (4, 3)
    pages = [await gateways[0].client.videos.list(order=order, limit=2)]
    while pages[-1].has_more:
        videos = gateways[len(pages) % 2].client.videos
        pages.append(await videos.list(order=order, limit=2, after=pages[-1].last_id))
    assert [len(page.data) for page in pages] == [2, 2, 2, 1]
    listed = [job for page in pages for job in page.data]
    assert sorted(job.id for job in listed) == sorted(job.id for job in made)
    assert listed == sorted(listed, key=lambda job: job.created_at, reverse=order == "desc")


async def test_a_list_is_rejected_rather_than_given_short(proxy_servers):
    gateway = proxy_servers.gateway(a := await proxy_servers.cell("a"), await proxy_servers.cell("b"))
    for query in ("limit=101", "limit=many", "order=up"):
        status, body = await gateway.json("GET", f"/v1/videos?{query}")
        assert (status, body["error"]["param"]) == (400, query.split("=")[0])
    a.jobs = None
    status, body = await gateway.json("GET", "/v1/videos")
    assert (status, body["error"]["message"]) == (500, "The cell a rejected the request to list its jobs.")
    assert (await gateway.set_heads().json("GET", "/v1/videos"))[0] == 503


async def test_a_sessions_calls_reach_the_cell_that_made_it(proxy_servers):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")

    async def answer(request):
        return JSONResponse({"session_id": "s1", "steps": [1.5, None]})

    a.answer = answer
    _, session = await proxy_servers.gateway(a).json("POST", "/v1/realtime/sessions", json={})
    assert session == {"session_id": "s1.a", "steps": [1.5, None]}
    gateway = proxy_servers.gateway(b, a)
    assert (await gateway.json("POST", "/v1/realtime/sessions/s1.a/step", json={}))[0] == 200
    for method, verb in (("POST", "reset"), ("GET", "status"), ("POST", "close")):
        assert await gateway.json(method, f"/v1/realtime/sessions/s1.a/{verb}") == (200, session)
    assert a.seen[1:] == [f"/v1/realtime/sessions/s1/{verb}" for verb in ("step", "reset", "status", "close")]
    assert b.seen == []


async def test_a_stored_response_is_looked_for_in_every_cell(proxy_servers):
    a, b = await proxy_servers.cell("a"), await proxy_servers.cell("b")

    async def unknown(request):
        return JSONResponse({}, 404)

    a.answer, gateway = unknown, proxy_servers.gateway(a, b)
    assert (await gateway.json("GET", "/v1/responses/resp_1"))[1]["cell"] == "b"
    b.answer = unknown
    assert (await gateway.json("GET", "/v1/responses/resp_1"))[0] == 404
    b.die()
    assert (await gateway.json("GET", "/v1/responses/resp_1"))[0] == 503
