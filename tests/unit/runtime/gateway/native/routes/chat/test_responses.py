"""Chat and completion responses, as the official client reads them."""

import base64

import openai
import pytest

from tests.support.chat.chat_pipelines import ALOUD, WORD_BYTES, checked, tool
from tests.support.runtime.payloads import user_messages

pytestmark = pytest.mark.timeout(60)

CHAT = {"model": "doubles", "messages": user_messages("hi")}
COUNTED = {"stream_options": {"include_usage": True}}


def ending(reason, read, written, **more):
    return {"finish_reason": reason, "usage": {"prompt_tokens": read, "completion_tokens": written, **more}}


def scored(token):
    rivals = [{"token": "best", "logprob": -0.5}, {"token": token, "logprob": -1.0}]
    return {"logprobs": [{"token": token, "logprob": -1.0, "top_logprobs": rivals}]}


def call(index, arguments, name=None):
    opening = {"id": f"call_{index}", "type": "function"} if name else {}
    function = {"arguments": arguments} | ({"name": name} if name else {})
    return "", {"tool_calls": [{"index": index, "function": function, **opening}]}


async def answer_of(pipeline, streamed, **fields):
    completions = pipeline.client.chat.completions
    if not streamed:
        return checked(await completions.create(**CHAT, **fields))
    async with completions.stream(**CHAT, **COUNTED, **fields) as events:
        assert [checked(event.chunk) async for event in events if event.type == "chunk"]
        return events.current_completion_snapshot


both_ways = pytest.mark.parametrize("streamed", [False, True], ids=["whole", "streamed"])


@both_ways
async def test_choices_that_interleave_are_kept_apart(stage, streamed):
    pipeline = await stage(
        ("", {"index": 1} | scored("")),
        ("a", scored("a")),
        ("é", {"index": 1} | scored("é") | ending("length", 0, 2)),
        ("", ending("stop", 7, 1)),
    )
    answer = await answer_of(pipeline, streamed, n=2, logprobs=True, top_logprobs=1)
    assert [(choice.index, choice.message.content, choice.finish_reason) for choice in answer.choices] == [
        (0, "a", "stop"),
        (1, "é", "length"),
    ]
    tokens = answer.choices[1].logprobs.content
    assert [(token.bytes, [rival.token for rival in token.top_logprobs]) for token in tokens] == [
        ([], ["best"]),
        ([0xC3, 0xA9], ["best"]),
    ]
    assert answer.usage.to_dict() == {"prompt_tokens": 7, "completion_tokens": 3, "total_tokens": 10}


@both_ways
async def test_only_the_text_is_spoken_beside_reasoning_and_calls(stage, streamed):
    pipeline = await stage(
        ("", {"reasoning": "let me "}),
        ("One moment.", {"reasoning": "see"}),
        call(0, "", "a"),
        call(0, '{"x":'),
        call(0, " 1}"),
        call(1, "{}", "b"),
        ("", ending("tool_calls", 1, 9, reasoning_tokens=3)),
    )
    tools = [tool("a"), tool("b")]
    for definition in tools:
        definition["function"]["strict"] = True
    answer = await answer_of(pipeline, streamed, tools=tools, **ALOUD)
    message = answer.choices[0].message
    assert (message.content, message.audio.transcript) == ("One moment.", "One moment.")
    assert len(base64.b64decode(message.audio.data)) == 2 * WORD_BYTES
    assert [
        (tool_call.id, tool_call.function.name, tool_call.function.arguments)
        for tool_call in message.tool_calls
    ] == [
        ("call_0", "a", '{"x": 1}'),
        ("call_1", "b", "{}"),
    ]
    assert (message.reasoning, answer.usage.completion_tokens_details.reasoning_tokens) == ("let me see", 3)
    assert answer.choices[0].finish_reason == "tool_calls"

    result = {"role": "tool", "tool_call_id": "call_0", "content": "ok"}
    await pipeline.client.chat.completions.create(model="doubles", messages=[message, result])
    assert [tool_call["id"] for tool_call in pipeline.engine("thinker").read[0]["tool_calls"]] == [
        "call_0",
        "call_1",
    ]


async def test_stream_chunks_name_their_modality_and_only_the_last_has_usage(stage):
    pipeline = await stage(("hello", ending("stop", 1, 1)))
    stream = await pipeline.client.chat.completions.create(**CHAT, **ALOUD, **COUNTED, stream=True)
    *chunks, last = [chunk async for chunk in stream]
    assert [chunk.modality == "audio" for chunk in chunks] == [
        bool(chunk.choices[0].delta.audio.data) for chunk in chunks
    ]
    assert {chunk.modality for chunk in chunks} == {"text", "audio"}
    assert ({token.to_dict()["usage"] for token in chunks}, last.usage.total_tokens) == ({None}, 2)


async def test_no_choice_looks_finished_in_a_stream_that_fails(stage):
    pipeline = await stage(("a", ending("stop", 1, 1)), ("fail@thinker", {"index": 1}))
    stream, reasons = await pipeline.client.chat.completions.create(**CHAT, n=2, stream=True), set()

    async def read():
        async for chunk in stream:
            reasons.add(chunk.choices[0].finish_reason)

    with pytest.raises(openai.APIError, match="thinker failed"):
        await read()
    assert reasons == {None}


async def test_a_completion_has_offsets_that_run_on_from_its_prompt(stage):
    pipeline = await stage(
        ("ab", scored("ab")),
        ("x", {"index": 1} | ending("stop", 2, 1)),
        ("c", scored("c") | ending("length", 1, 2)),
    )
    fields = {"model": "doubles", "prompt": ["four", "b"], "logprobs": 1}
    answer = checked(await pipeline.client.completions.create(**fields))
    assert [(choice.text, choice.finish_reason) for choice in answer.choices] == [
        ("abc", "length"),
        ("x", "stop"),
    ]
    assert answer.choices[0].logprobs.to_dict() == {
        "tokens": ["ab", "c"],
        "token_logprobs": [-1.0, -1.0],
        "top_logprobs": [{"best": -0.5, "ab": -1.0}, {"best": -0.5, "c": -1.0}],
        "text_offset": [4, 6],
    }
    assert pipeline.engine("thinker").admitted[0]["sampling"] == {"max_tokens": 16, "logprobs": 1}

    *chunks, last = [
        chunk async for chunk in await pipeline.client.completions.create(**fields, **COUNTED, stream=True)
    ]
    pieces = [chunk.choices[0] for chunk in chunks if chunk.choices[0].index == 0]
    assert [
        (chunk.text, chunk.logprobs and chunk.logprobs.text_offset, chunk.finish_reason) for chunk in pieces
    ] == [
        ("ab", [4], None),
        ("c", [6], None),
        ("", None, "length"),
    ]
    assert last.usage == answer.usage
    assert answer.usage.total_tokens == 6
