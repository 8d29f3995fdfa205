"""Prefill to decode on SmolLM2's real weights. On the CPU a block is 128 tokens."""

import asyncio
import dataclasses
import random

import numpy as np
import pytest

from omnistage_runtime import prompts, resuming
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.vllm.kv_transfer import buffers
from omnistage_runtime.errors import RequestError, UnavailableError
from tests.support.kv_transfer.pair import GREEDY, collect, count, counting
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.payloads import stream, user_messages
from tests.support.runtime.waits import until

pytestmark = [pytest.mark.models, pytest.mark.slow, pytest.mark.asyncio(loop_scope="module")]


def changing(change):
    """An edge that passes each chunk through `change`, which may drop it."""

    async def edge(chunks):
        async for chunk in chunks:
            if changed := change(chunk):
                yield changed

    return edge


def at_first_piece(event):
    async def edge(chunks):
        first = True
        async for chunk in chunks:
            if first and "kv" in chunk.tensors:
                first = False
                if await event() == "drop":
                    continue
            yield chunk

    return edge


async def test_warm_up_shows_in_no_metric(pair):
    """Our own counters keep what earlier tests added. vLLM's start anew, so they cover its start-up too."""
    assert metric(pair.after_warm_up, "vllm:prompt_tokens_total") == 0
    assert "vllm:prompt_tokens_total" in pair.after_warm_up
    for name in (
        "vllm:prompt_tokens_total",
        "vllm:generation_tokens_total",
        "vllm:request_success_total",
        "vllm:prefix_cache_queries_total",
        "vllm:time_to_first_token_seconds_count",
        "omnistage_kv_loaded_total",
        "omnistage_kv_recomputed_total",
    ):
        assert metric(pair.after_warm_up, name) == metric(pair.before_warm_up, name), name


@pytest.mark.parametrize("tokens", [50, 128, 129, 130, 300])
async def test_two_stages_answer_as_one_and_compute_only_the_last_token_again(pair, tokens):
    question = await pair.question(tokens)
    with counting() as counted:
        answer = await pair.ask(question)
    assert answer == await pair.alone(question)
    assert answer.endings == [("length", {"prompt_tokens": tokens, "completion_tokens": 10})]
    assert counted == {"loaded": tokens - 1, "computed": 1, "used": 1}


async def test_a_seed_a_penalty_and_a_stop_string_act_as_in_one_stage(pair):
    question = await pair.question(50)
    sampling = {"temperature": 1, "seed": 7, "frequency_penalty": 1.5, "stop": [" the"], "max_tokens": 30}
    assert await pair.ask(question, **sampling) == await pair.alone(question, **sampling)


async def test_what_the_receiver_has_in_its_prefix_cache_is_not_loaded_again(pair):
    question = await pair.question(200)
    first = await pair.ask(question)
    with counting() as counted:
        assert await pair.ask(question) == first == await pair.alone(question)
    assert counted == {"cached": 128, "loaded": 71, "computed": 1, "used": 1}


async def test_requests_side_by_side_keep_their_own_caches_through_preemption(pair):
    topics = ["moon", "sun", "ocean", "desert", "city", "forest"]
    questions = [await pair.question(124, f"Tell me about the {topic}.") for topic in topics]
    before = count("vllm:num_preemptions_total")
    with counting() as counted:
        answers = await asyncio.gather(*(pair.ask(each, max_tokens=40) for each in questions))
    assert answers == await asyncio.gather(*(pair.alone(each, max_tokens=40) for each in questions))
    assert len({answer.text for answer in answers}) == 6
    assert counted == {"loaded": 6 * 123, "computed": 6, "used": 6}
    assert count("vllm:num_preemptions_total") > before


async def test_the_answer_comes_from_the_cache_that_was_sent(pair):
    def spoil(chunk):
        return Chunk(tensors={"kv": np.zeros_like(chunk.tensors["kv"])}) if "kv" in chunk.tensors else chunk

    question = await pair.question(50)
    assert (await pair.ask(question, edge=changing(spoil))).token_ids != (
        await pair.alone(question)
    ).token_ids


@pytest.mark.parametrize(
    ("key", "value"),
    [("model", "other/model"), ("revision", "0" * 40), ("dtype", "torch.int32"), ("order", "x")],
)
async def test_a_cache_of_another_kind_is_recomputed_and_explained_once(pair, caplog, key, value):
    def relabel(chunk):
        if offer := chunk.meta.get("offer"):
            assert offer["layout"][key]
            return dataclasses.replace(
                chunk, meta={"offer": offer | {"layout": offer["layout"] | {key: value}}}
            )
        return chunk

    question = await pair.question(50)
    with counting() as counted:
        answers = [await pair.ask(question, edge=changing(relabel), max_tokens=4) for _ in range(2)]
    assert answers == [await pair.alone(question, max_tokens=4)] * 2
    assert counted == {"computed": 100, "mismatch": 2}
    assert caplog.text.count(f"{key} is {value} there") == 1


async def _drop():
    return "drop"


async def _cut():
    raise UnavailableError("The link closed.")


@pytest.mark.parametrize(
    ("reason", "send", "receive", "event"),
    [
        ("broken", {}, {}, _drop),
        ("broken", {}, {}, _cut),
        ("timeout", {}, {"recv_timeout": 0.01}, lambda: asyncio.sleep(0.5)),
        ("too_large", {"max_waiting_bytes": 1000}, {}, lambda: asyncio.sleep(0)),
        ("too_large", {}, {"max_waiting_bytes": 1000}, lambda: asyncio.sleep(0)),
    ],
)
async def test_a_transfer_that_fails_is_recomputed_and_counted(pair, reason, send, receive, event):
    pair.configure(send, receive)
    question = await pair.question(50)
    with counting() as counted:
        answer = await pair.ask(question, edge=at_first_piece(event))
    assert answer == await pair.alone(question)
    assert counted == {"computed": 50, reason: 1}


@pytest.mark.parametrize(("reason", "failing"), [("not_saved", 0), ("not_loaded", 1)])
async def test_a_worker_that_cannot_reach_its_buffer_leaves_no_false_block(
    pair, monkeypatch, reason, failing
):
    real, calls = buffers.KvBuffer.addresses, iter(range(99))

    def addresses(buffer):
        return [[path, "gone"] for path, _ in real(buffer)] if next(calls) == failing else real(buffer)

    monkeypatch.setattr(buffers.KvBuffer, "addresses", addresses)
    question = await pair.question(140)
    with counting() as counted:
        answer = await pair.ask(question)
    assert answer == await pair.alone(question) == await pair.ask(question)
    assert counted == {"computed": 140, reason: 1}


async def test_caches_queue_for_buffer_memory(pair):
    one = {"max_waiting_bytes": pair.decode._endpoint.layout["block_bytes"]}
    pair.configure(one, one)
    held = []

    def watch(chunk):
        held.extend(engine._endpoint.pool.used_bytes() for engine in (pair.prefill, pair.decode))
        return chunk

    questions = [await pair.question(50) for _ in range(3)]
    with counting() as counted:
        await asyncio.gather(*(pair.ask(each, edge=changing(watch), max_tokens=2) for each in questions))
    assert (counted["used"], max(held)) == (3, one["max_waiting_bytes"])


async def test_the_sender_may_go_on_to_a_special_token(pair):
    question = await pair.question(125)
    expected = await pair.alone(question)
    made = next(n for n in range(5, 10) if expected.token_ids[n - 1] not in expected.token_ids[: n - 1])
    criteria = {"type": "special_token", "token_id": expected.token_ids[made - 1]}
    pair.configure({"kv_transfer_criteria": criteria})
    with counting() as counted:
        assert await pair.ask(question) == expected
    assert counted == {"loaded": 125 + made - 1, "computed": 1, "used": 1}

    for most in (made - 1, made):
        with counting() as counted:
            assert await pair.ask(question, max_tokens=most) == await pair.alone(question, max_tokens=most)
        assert counted == {}


async def test_by_default_the_sender_hands_over_where_its_own_limit_ends_it(pair, monkeypatch):
    pair.configure({"kv_transfer_criteria": None})
    question = await pair.question(50)
    expected = await pair.alone(question)
    with counting() as counted:
        assert await pair.ask(question) == expected
    assert counted == {}

    monkeypatch.setitem(pair.prefill.context.stage.sampling_constraints, "max_tokens", 3)
    with counting() as counted:
        assert await pair.ask(question) == expected
    assert counted == {"loaded": 52, "computed": 1, "used": 1}


async def test_no_character_is_cut_in_two_by_the_handover(pair, monkeypatch):
    pair.configure({"kv_transfer_criteria": None})
    built = prompts.ArPrompt("鼹鼹鼹鼹鼹鼹鼹鼹")
    expected = await collect(pair.prefill.stream_chunks(*await pair.prefill.prepare(built, GREEDY)))
    assert "\ufffd" in pair.prefill.tokenizer.decode(expected.token_ids[:1])
    for most in (1, 2, 3, 4):
        monkeypatch.setitem(pair.prefill.context.stage.sampling_constraints, "max_tokens", most)
        sent = pair.prefill._sender.generate(built, GREEDY)
        assert await collect(pair.decode._receiver.generate(GREEDY, sent)) == expected


async def test_a_prompt_of_one_token_has_no_cache_to_send(pair):
    built = prompts.ArPrompt(token_ids=[504], sampling={"max_tokens": 4})
    expected = await collect(pair.prefill.stream_chunks(*await pair.prefill.prepare(built, GREEDY)))
    sent = pair.prefill._sender.generate(built, GREEDY)
    assert await collect(pair.decode._receiver.generate(GREEDY, sent)) == expected
    assert len(expected.token_ids) == 4


async def test_tools_formats_logprobs_and_completions_cross_the_pair(pair):
    async def ask(**params):
        params = {"sampling": GREEDY | {"max_tokens": 80, "logprobs": 0}} | params
        with counting() as counted:
            outputs = pair.decode.generate(params, pair.prefill.generate(params, stream([])))
            chunks = [chunk async for chunk in outputs]
        assert (counted["used"], counted["computed"]) == (1, 1)
        return chunks

    schema = {"type": "object", "properties": {"a": {"const": 1}}, "required": ["a"]}
    formatted = {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}
    chunks = await ask(messages=user_messages([await pair.question(50)]), response_format=formatted)
    scored = [token["token"] for chunk in chunks for token in chunk.meta["logprobs"]]
    assert "".join(chunk.text for chunk in chunks) == "".join(scored) == '{"a": 1}'

    tool = {"type": "function", "function": {"name": "f", "parameters": schema}}
    *_, last = await ask(
        messages=user_messages([await pair.question(50)]), tools=[tool], tool_choice=tool, stream=False
    )
    assert last.meta["finish_reason"] == "stop", last.text
    assert [call["function"] for call in last.meta["tool_calls"]] == [{"name": "f", "arguments": '{"a": 1}'}]

    chunks = await ask(prompts=["The capital of France is"], echo=False, sampling=GREEDY)
    assert chunks[0].text.startswith(" Paris")
    assert not {"n", "echo"} & (pair.prefill.abilities | pair.decode.abilities)


async def test_a_prompt_that_fills_the_context_is_rejected_by_the_sender(pair):
    with pytest.raises(RequestError, match="1024") as refusal:
        await pair.ask(await pair.question(1020))
    assert (refusal.value.status, refusal.value.param) == (400, "messages")


async def test_aborts_leave_no_buffer_no_task_and_no_block(pair):
    chance, tasks = random.Random(5), asyncio.all_tasks()
    question = await pair.question(140)
    await pair.ask(question)

    async def abort(after_chunks):
        """Soon after so many chunks have crossed, so that every phase is met at any speed."""
        reached, seen = asyncio.Event(), iter(range(99))

        def note(chunk):
            if next(seen) == after_chunks:
                reached.set()
            return chunk

        asking = asyncio.create_task(pair.ask(question, edge=changing(note), max_tokens=800, ignore_eos=True))
        await reached.wait()
        await asyncio.sleep(chance.choice([0, 0.001, 0.003, 0.01, 0.05]))
        asking.cancel()
        await asyncio.wait([asking])
        assert asking.cancelled()

    for _ in range(8):
        await asyncio.gather(*map(abort, range(5)))
    assert await pair.ask(question) == await pair.alone(question)
    await until(lambda: count("vllm:kv_cache_usage_perc") == 0)
    assert asyncio.all_tasks() <= tasks
    for engine in (pair.prefill, pair.decode):
        assert engine.llm.get_num_unfinished_requests() == 0
        # vLLM refuses this while any block is held.
        await until(engine.llm.reset_prefix_cache)


async def test_another_receiver_goes_on_with_an_answer(pair):
    question, said = await pair.question(200), resuming.EmittedChunks()
    chunks = [chunk async for chunk in pair.chunks(question)]
    for chunk in chunks[:3]:
        said.add(chunk)
    params = {"messages": user_messages([question]), "sampling": GREEDY}
    assert [each.resumption(params).name for each in (pair.prefill, pair.decode)] == ["REPEAT", "CONTINUE"]
    sent = pair.prefill.generate(params, stream([]))
    rest = await collect(pair.decode.take_up(params, sent, resuming.Past(said)))
    assert rest == await collect(stream(chunks[3:]))
