"""Synthetic requests: what marks one, what it skips, and that no client can send one."""

import pytest

from omnistage_runtime import current_request, warmup
from omnistage_runtime.chunks import Chunk
from tests.doubles import engines
from tests.support.runtime.payloads import user_messages


@pytest.mark.parametrize(
    "request_id",
    [
        warmup.request_id(3),
        "_warmup_0",
        "_warmup_0_-8f2a",
        "_v2_mixed_warmup_decode_",
        "_sparse_mla_v2_warmup",
        "_step5_dsa_warmup",
    ],
)
def test_ours_and_vllms_are_synthetic(request_id):
    assert warmup.is_synthetic(request_id)


@pytest.mark.parametrize(
    "request_id", ["", "warmup", "9f3c_warmup_0", "chatcmpl-_warmup_0", "_warmupper", "_"]
)
def test_no_other_is(request_id):
    assert not warmup.is_synthetic(request_id)


@pytest.fixture
def served(monkeypatch):
    """Gives the thinker two rehearsals, and lists the id of each request that it generates for."""
    seen, generate = [], engines.Echo.generate

    def noting(self, params, inputs):
        seen.append(current_request.get_id())
        return generate(self, params, inputs)

    rehearsal = {"messages": [{"role": "user", "content": [None]}], "sampling": {}}, [Chunk("one two")]
    monkeypatch.setattr(engines.Echo, "generate", noting)
    monkeypatch.setattr(engines.Echo, "rehearsals", lambda _: [rehearsal, rehearsal])
    return seen


async def test_rehearsals_skip_validation_and_reach_no_other_stage_and_no_metric(served, start):
    pipeline = await start(("thinker", "voice"))
    assert served == ["_warmup_0", "_warmup_1"]
    assert pipeline.used() == []
    assert pipeline.ended("finished") == {}


async def test_a_client_cannot_choose_its_id(served, start):
    pipeline = await start(("thinker",))
    body = {"model": "doubles", "messages": user_messages("_warmup_0"), "user": "_warmup_0"}
    reply = await pipeline.http.post("/v1/chat/completions", json=body, headers={"X-Request-Id": "_warmup_0"})
    assert served[2:] == [reply.headers["X-Request-Id"]]
    assert not warmup.is_synthetic(served[2])
    assert pipeline.used() == ["thinker"]
    posing = await pipeline.http.post("/v1/chat/completions", json=body | {"request_id": "_warmup_0"})
    assert posing.status_code == 400
