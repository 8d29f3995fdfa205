"""Chat requests: what the stages get, and what is rejected before any stage starts."""

import gc

import pytest

from omnistage_runtime.gateway.native.routes.chat import generation, media, protocol
from tests.support.chat import chat_pipelines
from tests.support.chat.chat_pipelines import ALOUD, refusal, tool, url_part
from tests.support.media import samples
from tests.support.runtime.payloads import audio_part, silence, user_messages

pytestmark = pytest.mark.timeout(60)

CHAT = {"model": "doubles", "messages": user_messages("hi")}
PART = "messages[0].content[0]"
PNG = samples.still(samples.card())
TOOLS = {"tools": [tool("a"), tool("b")]}
CALL = {"id": "c1", "type": "function", "function": {"name": "a", "arguments": "{}"}}


def named(name):
    return {"type": "function", "function": {"name": name}}


def formatted(schema):
    return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": schema}}}


SCHEMA = "response_format.json_schema.schema"
# The fields that spoil a good request, the field that is blamed, and some of the words.
BAD = [
    ({"messages": []}, "messages", "at least 1 item"),
    ({"messages": [{"role": "user"}]}, "messages[0].content", "is required"),
    ({"messages": [{"role": "assistant", "audio": {"id": "a"}}]}, "messages[0]", "is not stored"),
    ({"messages": [{"role": "tool", "content": "x"}]}, "messages[0]", "'tool_call_id' belongs"),
    ({"messages": [user_messages("x")[0] | {"tool_calls": [CALL]}]}, "messages[0]", "the role 'assistant'"),
    ({"messages": user_messages([{"type": "file"}])}, f"{PART}.type", "'audio_url' or 'input_audio'"),
    ({"messages": user_messages([{"type": "text"}])}, PART, "needs the field 'text'"),
    (
        {"messages": user_messages([url_part("image", PNG) | {"text": "x"}])},
        PART,
        "cannot have the field 'text'",
    ),
    ({"messages": user_messages([url_part("image", b"no picture")])}, f"{PART}.image_url.url", "image"),
    ({"messages": user_messages([url_part("video", b"no film")])}, f"{PART}.video_url.url", "cannot be read"),
    (
        {"messages": user_messages([{"type": "image_url", "image_url": {"url": "file:///picture.png"}}])},
        f"{PART}.image_url.url",
        "not a data, http or https URL",
    ),
    (
        {"messages": user_messages([{"type": "input_audio", "input_audio": {"data": "é!"}}])},
        f"{PART}.input_audio.data",
        "not valid base64",
    ),
    ({"messages": user_messages([audio_part(b"not a sound")])}, f"{PART}.input_audio.data", "cannot be read"),
    ({"messages": user_messages([audio_part(silence(0))])}, f"{PART}.input_audio.data", "empty"),
    ({"n": 129}, "n", "less than or equal to 128"),
    ({"n": 2, **ALOUD}, "n", "one choice"),
    ({"top_logprobs": 2}, "top_logprobs", "needs 'logprobs'"),
    ({"logprobs": True, "top_logprobs": 21}, "top_logprobs", "less than or equal to 20"),
    ({"logit_bias": {"5": 101}}, "logit_bias.5", "less than or equal to 100"),
    ({"logit_bias": dict.fromkeys(map(str, range(1025)), 1)}, "logit_bias", "at most 1024"),
    ({"tool_choice": "required"}, "tool_choice", "needs 'tools'"),
    ({"tool_choice": "any", **TOOLS}, "tool_choice", "'none', 'auto', 'required'"),
    ({"tool_choice": named("c"), **TOOLS}, "tool_choice", "no function 'c'"),
    ({"tools": [tool("a"), tool("a")]}, "tools", "the same name"),
    ({"tools": [tool('a"')]}, "tools[0].function.name", "pattern"),
    ({"tools": [{"type": "custom", "custom": {"name": "a"}}]}, "tools[0].type", "'function'"),
    ({"tools": [tool("a", x="string")]}, "tools[0].function.parameters", "each argument a schema"),
    ({"functions": [{"name": "a"}]}, "functions", "is not supported"),
    ({"web_search_options": {}}, "web_search_options", "is not supported"),
    ({"best_of": 2}, "best_of", "supported only as 1"),
    ({"response_format": {"type": "json_schema"}}, "response_format", "'json_schema' goes with"),
    (formatted({"anyOf": [{}] * 5000}), SCHEMA, "5000 JSON objects"),
    (formatted({"anyOf": [{"$ref": f"#/$defs/{n}"} for n in range(257)]}), SCHEMA, "256 definitions"),
    (formatted({"const": "a" * (256 << 10)}), SCHEMA, "256 KiB"),
    (
        formatted(
            {"anyOf": [{"maxProperties": 9, "properties": dict.fromkeys(map(str, range(51)), True)}] * 2}
        ),
        SCHEMA,
        "100 properties",
    ),
    (formatted({"patternProperties": {"a" * 2001: {}}}), SCHEMA, "2000 characters"),
    ({"extra_body": {"temprature": 1}}, "temprature", "is not supported"),
    ({"extra_body": {"chat_template": "x"}}, "chat_template", "is not supported"),
    ({"extra_body": {"continue_final_message": True}}, "continue_final_message", "'add_generation_prompt'"),
    ({"extra_body": {"sampling_params_list": [{}] * 5}}, "sampling_params_list", "only 4"),
    ({"extra_body": {"sampling_params_list": [{"n": 2}]}}, "sampling_params_list[0].n", "is not supported"),
    ({"temperature": 3}, "temperature", "less than or equal to 2"),
    ({"max_tokens": 0}, "max_tokens", "greater than or equal to 1"),
    ({"seed": 2**63}, "seed", "less than"),
    ({"stop": [""]}, "stop[0]", "at least 1 character"),
    ({"modalities": ["video"]}, "modalities[0]", "'text' or 'audio'"),
    (
        {"modalities": ["audio"], "audio": {"format": "mp3"}, "stream": True},
        "audio.format",
        "must have the format 'pcm16'",
    ),
]
BAD_COMPLETIONS = [
    *(({"prompt": prompt}, "prompt") for prompt in ("", [], [[]], [-1], [1, "a"], [1.5], None)),
    ({"prompt": ["a"] * 9, "n": 128}, "prompt"),
    ({"suffix": "end"}, "suffix"),
    ({"best_of": 2}, "best_of"),
    ({"logprobs": 21}, "logprobs"),
]
# What an engine that declares nothing would ignore.
BEYOND_A_PLAIN_ENGINE = [
    ({"n": 2}, "n"),
    ({"logprobs": True}, "logprobs"),
    ({"logit_bias": {"5": 1}}, "logit_bias"),
    (TOOLS, "tools"),
    ({"messages": [{"role": "assistant", "tool_calls": [CALL]}]}, "messages[0].tool_calls"),
    ({"response_format": {"type": "json_object"}}, "response_format"),
    ({"reasoning_effort": "low"}, "reasoning_effort"),
    ({"messages": user_messages([url_part("image", PNG)])}, f"{PART}.image_url.url"),
    ({"extra_body": {"min_p": 0.1}}, "min_p"),
    ({"extra_body": {"chat_template_kwargs": {"enable_thinking": False}}}, "chat_template_kwargs"),
    ({"extra_body": {"language": "German"}, **ALOUD}, "language"),
    ({"extra_body": {"sampling_params_list": [{}, {"min_tokens": 2}]}}, "sampling_params_list[1].min_tokens"),
    ({"extra_body": {"sampling_params_list": [{}, {}, {}, {"seed": 1}]}, **ALOUD}, "sampling_params_list[3]"),
]


async def test_a_bad_field_is_named_before_any_stage_works(pipeline, subtests):
    for fields, param, words in BAD:
        with subtests.test(f"{param}: {words}"):
            # As `extra_body`, the client sends them without walking through them first.
            body = {key: value for key, value in fields.items() if key != "extra_body"}
            body |= fields.get("extra_body", {})
            blamed, message = await refusal(pipeline.client.chat.completions.create(**CHAT, extra_body=body))
            assert blamed == param
            assert words in message
    for fields, param in BAD_COMPLETIONS:
        with subtests.test(str(fields)):
            call = pipeline.client.completions.create(**{"model": "doubles", "prompt": "a"} | fields)
            assert (await refusal(call))[0] == param
    assert (await refusal(pipeline.client.chat.completions.create(**CHAT | {"model": "x"}), 404))[
        0
    ] == "model"
    assert pipeline.used() == []


async def test_an_engine_is_never_left_to_ignore_a_field(pipeline, subtests):
    create = pipeline.client.chat.completions.create
    for fields, param in BEYOND_A_PLAIN_ENGINE:
        with subtests.test(param):
            assert (await refusal(create(**CHAT | fields)))[0] == param
    assert (await refusal(pipeline.client.completions.create(model="doubles", prompt="a")))[0] == "prompt"
    assert pipeline.ended("finished") == {}

    idle = {"n": 1, "logprobs": False, "logit_bias": {}, "tools": [], "tool_choice": "none"}
    extra = {"repetition_penalty": 1.0, "ignore_eos": False, "chat_template_kwargs": {}, "language": "Auto"}
    answer = await create(**CHAT, **idle, response_format={"type": "text"}, extra_body=extra)
    assert answer.choices[0].message.content == "hi"


async def test_a_later_stage_that_would_drop_tool_calls_rejects_tools(serve):
    written = chat_pipelines.manifest([("one two", {})], names=("thinker", "relay"))
    thinker, relay = written["spec"]["topology"]["stages"]
    thinker |= {"final_output": False, "final_output_type": None}
    relay |= {"final_output": True, "final_output_type": "text"}
    create = (await serve(written)).client.chat.completions.create
    assert await refusal(create(**CHAT, **TOOLS)) == (
        "tools",
        "The field 'tools' cannot be used: the stage relay does not support it.",
    )
    assert (await create(**CHAT, logit_bias={"1": 1})).choices[0].message.content == "one two "


async def test_tools_history_and_sampling_reach_the_engine(stage):
    pipeline = await stage()
    await pipeline.client.chat.completions.create(
        model="doubles",
        messages=[
            {"role": "assistant", "content": None, "refusal": None, "tool_calls": [CALL]},
            {"role": "tool", "tool_call_id": "c1", "content": "done"},
        ],
        tool_choice={"type": "allowed_tools", "allowed_tools": {"mode": "required", "tools": [named("b")]}},
        top_p=0,
        temperature=1,
        extra_body={"sampling_params_list": [{"temperature": 0.5, "detokenize": True}], "speaker": "tone"},
        **TOOLS,
        **ALOUD,
    )
    assert pipeline.engine("thinker").admitted == [
        {
            "messages": [
                {"role": "assistant", "content": [], "tool_calls": [CALL]},
                {"role": "tool", "content": ["done"], "tool_call_id": "c1"},
            ],
            "tools": [tool("b")],
            "tool_choice": "required",
            "parallel_tool_calls": True,
            "stream": True,
            "sampling": {"temperature": 0.5, "top_p": 1, "top_k": 1},
            "needs": {"tools": "tools"},
        }
    ]
    assert pipeline.engine("voice").admitted == [{"voice": "tone"}]


@pytest.mark.parametrize("names", [("thinker",), ("ear", "thinker")], ids=["hearing", "transcribed"])
async def test_media_keep_their_places_and_audio_goes_to_a_transcriber_if_there_is_one(stage, names):
    pipeline, film, sound = await stage(names=names), samples.movie(samples.greys(3)), silence(0.5)
    parts = [
        url_part("video", film),
        audio_part(sound),
        {"type": "text", "text": "or"},
        url_part("image", PNG),
    ]
    await pipeline.client.chat.completions.create(model="doubles", messages=user_messages(parts))
    read = pipeline.engine("thinker").read[0]["content"]
    heard = "0.5 seconds" if "ear" in names else sound
    found = [part if isinstance(part, str) else part.tensors["file"].tobytes() for part in read]
    assert found == [film, heard, "or", PNG]


async def test_a_request_s_base64_is_freed_while_its_response_runs(stage):
    pipeline = await stage(("one", {}), ("pause@thinker", {}), names=("thinker",))
    asked = {"model": "doubles", "messages": user_messages([url_part("image", PNG)]), "seed": 4711}
    async with await pipeline.client.chat.completions.create(**asked, stream=True):
        alive = [item for item in gc.get_objects() if type(item) is protocol.ChatRequest]
        assert 4711 not in [item.seed for item in alive]


@pytest.mark.parametrize(
    ("module", "limit", "most", "part", "status"),
    [
        (protocol, "MAX_PARTS", 1, {"type": "text", "text": "a"}, 400),
        (generation, "MAX_CHARACTERS", 1, {"type": "text", "text": "a"}, 400),
        (protocol, "MAX_FILES", 1, url_part("image", PNG), 400),
        (media, "MAX_BYTES", len(PNG), url_part("image", PNG), 413),
        (media, "MAX_PIXELS", 64 * 48, url_part("image", PNG), 413),
    ],
    ids=["parts", "characters", "files", "bytes", "pixels"],
)
async def test_a_limit_counts_all_of_a_request(stage, monkeypatch, module, limit, most, part, status):
    monkeypatch.setattr(module, limit, most)
    create = (await stage(names=("thinker",))).client.chat.completions.create
    await create(model="doubles", messages=user_messages([part]))
    param, message = await refusal(create(model="doubles", messages=user_messages([part]) * 2), status)
    assert param.startswith("messages")
    assert f"{most:,}" in message
