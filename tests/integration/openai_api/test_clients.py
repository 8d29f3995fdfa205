"""The extra fields, empty values and alternative names that common clients send to the native gateway."""

import re

import pytest
import yaml

from hack import paths
from omnistage_runtime.gateway.native.parsing import no_effect
from tests.support.gateway.plain_requests import (
    CHAT,
    COMPLETIONS,
    EDITS,
    HELLO,
    IMAGES,
    PLAIN,
    SPEECH,
    TRANSCRIPTIONS,
    TRANSLATIONS,
    UPLOADS,
    send,
)
from tests.support.runtime import all_routes

pytestmark = pytest.mark.timeout(60)

CACHED = {"cache_control": {"type": "ephemeral"}}
SCHEMA = {"type": "object", "properties": {"city": {"type": "string"}}, "required": ["city"]}
TOOL = {"type": "function", "function": {"name": "weather", "description": "", "parameters": SCHEMA}}
CALL = {"id": "call_1", "type": "function", "function": {"name": "weather", "arguments": "{}"}}
RESULT = {"role": "tool", "tool_call_id": "call_1", "content": ""}
STREAMED = {"stream": True, "stream_options": {"include_usage": True}}


async def stage_params(pipeline, path, fields):
    """Send a request that must succeed, and return what each stage was asked to do."""
    for name in pipeline.stages:
        pipeline.engine(name).admitted.clear()
    response = await send(pipeline, path, fields)
    assert response.status_code == 200, response.text
    asked = {name: pipeline.engine(name).admitted[:] for name in pipeline.used()}
    assert asked
    # A video's stage is also told the id and the time of its job.
    return {name: [without_job(params) for params in requests] for name, requests in asked.items()}


def without_job(params):
    return {key: value for key, value in params.items() if key != "job"}


async def test_bookkeeping_fields_reach_no_stage_on_any_route(pipeline, subtests):
    for path in PLAIN:
        fields = {"user": "{ada", "store": True, "safety_identifier": "a1", "unknown": ""}
        if path in UPLOADS:
            fields |= {"metadata[chat]": "7", "cache_control": '{"type": "ephemeral"}'}
        else:
            fields |= {"metadata": {"chat": "7"}, "also_unknown": None, "files": []} | CACHED
        with subtests.test(path):
            assert await stage_params(pipeline, path, fields) == await stage_params(pipeline, path, {})


SAME = [
    (CHAT, {"reasoning_effort": "", "stop": "", "tool_choice": "", "functions": [], "reasoning": {}}, {}),
    (CHAT, {"best_of": 1, "length_penalty": 1.0, "use_beam_search": False, "keep_alive": "5m"}, {}),
    (CHAT, {"reasoning": {"effort": "low"}}, {"reasoning_effort": "low"}),
    (CHAT, {"messages": [HELLO | CACHED | {"id": "m1", "images": []}]}, {}),
    (CHAT, {"messages": [{"role": "user", "content": [{"type": "text", "text": "Hello."} | CACHED]}]}, {}),
    (CHAT, {"tools": [TOOL | CACHED]}, {"tools": [TOOL]}),
    (COMPLETIONS, {"best_of": 1, "suffix": "", "logprobs": None, "add_special_tokens": True}, {}),
    (SPEECH, {"voice": "Alloy", "language": "", "instructions": "", "response_format": ""}, {}),
    (SPEECH, {"voice": "MARIN"}, {}),
    (SPEECH, {"voice": "Default"}, {}),
    (SPEECH, {"voice": ""}, {}),
    (SPEECH, {"voice": "Ada"}, {"voice": "ada"}),
    (SPEECH, {"voice": {"id": "Nova"}, "speaker": "nova"}, {"voice": "nova"}),
    (TRANSCRIPTIONS, {"temperature": "", "language": "", "response_format": "", "model": ""}, {}),
    (TRANSCRIPTIONS, {"timestamp_granularities[]": "", "include[]": "", "stream": ""}, {}),
    (TRANSCRIPTIONS, {"vad_filter": "true", "stream_include_usage": "false"}, {}),
    (TRANSCRIPTIONS, {"word_timestamps": "False", "repetition_penalty": "1.0", "n": "1"}, {}),
    (TRANSCRIPTIONS, {"language": "auto"}, {}),
    (TRANSCRIPTIONS, {"language": "en-US"}, {"language": "en"}),
    (TRANSCRIPTIONS, {"language": "zh_Hans_CN"}, {"language": "zh"}),
    (TRANSCRIPTIONS, {"languages[]": ["DE", "de-AT"]}, {"language": "de"}),
    (TRANSLATIONS, {"language": "de-DE", "temperature": "", "vad_filter": "false"}, {"language": "de"}),
    (IMAGES, {"quality": "", "style": "", "frame_count": 1, "output_format": ""}, {}),
    (EDITS, {"vae_use_tiling": "False", "frame_count": "1", "mask": ""}, {}),
]


async def test_defaults_blanks_and_other_spellings_ask_the_same_of_the_stages(pipeline, subtests):
    for path, spelt, plain in SAME:
        with subtests.test(path, fields=spelt):
            assert await stage_params(pipeline, path, spelt) == await stage_params(pipeline, path, plain)


async def test_a_blank_that_means_something_is_kept(pipeline):
    blank = await stage_params(pipeline, IMAGES, {"negative_prompt": ""})
    assert [params["negative_prompt"] for (params,) in blank.values()] == ["", ""]
    blank_part = {"role": "user", "content": [{"type": "text", "text": ""}]}
    assert (await send(pipeline, CHAT, {"messages": [blank_part]})).status_code == 200


DIFFERENT = [
    (CHAT, {"use_beam_search": True}),
    (CHAT, {"functions": [{"name": "weather"}]}),
    (CHAT, {"web_search_options": {}}),
    (CHAT, {"cache_salt": "tenant"}),
    (CHAT, {"reasoning": {"effort": "low", "max_tokens": 9}}),
    (CHAT, {"messages": []}),
    (COMPLETIONS, {"suffix": "."}),
    (COMPLETIONS, {"add_special_tokens": False}),
    (SPEECH, {"instructions": "Whisper."}),
    (SPEECH, {"input": ""}),
    (TRANSCRIPTIONS, {"word_timestamps": "True"}),
    (TRANSCRIPTIONS, {"repetition_penalty": "1.2"}),
    (TRANSCRIPTIONS, {"hotwords": "Ada"}),
    (TRANSCRIPTIONS, {"languages": "de", "language": "en"}),
    (IMAGES, {"quality": "hd"}),
    (EDITS, {"frame_count": "2"}),
]


async def test_a_field_that_would_change_the_result_is_rejected_by_name(pipeline, subtests):
    for path, fields in DIFFERENT:
        with subtests.test(path, fields=fields):
            response = await send(pipeline, path, fields)
            assert (response.status_code, response.json()["error"]["param"]) == (400, next(iter(fields)))
    assert pipeline.used() == []


WEATHER = {"messages": [HELLO, {"role": "assistant", "tool_calls": [CALL]}, RESULT], "tools": [TOOL]}
BRIEFED = {"messages": [{"role": "developer", "content": "Be brief."}, HELLO]}
LITELLM_TURN = {"role": "assistant", "content": "Hi.", "tool_calls": None, "function_call": None}
LITELLM_TURN |= {"provider_specific_fields": {"refusal": None}, "thinking_blocks": []}

# Each client's requests with its default model names, and the options that it has for such a server.
CLIENTS = {
    "Open WebUI": [
        (CHAT, WEATHER | STREAMED),
        (SPEECH, {"model": "tts-1", "voice": "alloy"}),
        (TRANSCRIPTIONS, {"model": "", "language": "en"}),
    ],
    "LibreChat": [
        (CHAT, STREAMED | {"user": "6f1c", "reasoning": {"effort": "low"}}),
        (SPEECH, {"model": "tts-1", "voice": "alloy"}),
        (TRANSCRIPTIONS, {"model": "whisper-1", "language": "en"}),
        (IMAGES, {"n": 1, "background": "auto", "output_format": "png", "quality": "auto", "size": "auto"}),
        (EDITS, {"quality": "auto", "size": "auto"}),
    ],
    "Pipecat": [
        (CHAT, BRIEFED | STREAMED | {"max_completion_tokens": 16}),
        (SPEECH, {"model": "gpt-4o-mini-tts", "voice": "alloy", "response_format": "pcm"}),
        (TRANSCRIPTIONS, {"model": "gpt-transcribe", "language": "en"}),
    ],
    "LiveKit": [
        (CHAT, WEATHER | STREAMED | {"user": "u", "metadata": {"room": "1"}}),
        (SPEECH, {"model": "gpt-4o-mini-tts", "voice": "ash", "speed": 1.0, "stream_format": "sse"}),
        (SPEECH, {"model": "tts-1", "voice": "ash", "response_format": "mp3", "stream_format": "audio"}),
        (TRANSCRIPTIONS, {"model": "gpt-4o-mini-transcribe", "language": "en", "response_format": "json"}),
        (TRANSCRIPTIONS, {"model": "whisper-1", "language": "en", "response_format": "verbose_json"}),
        (TRANSCRIPTIONS, {"model": "gpt-transcribe", "languages[]": ["en"], "response_format": "json"}),
    ],
    "LangChain": [
        (COMPLETIONS, {"prompt": ["Hello."], "n": 1, "seed": None, "logprobs": None, "max_tokens": 256}),
    ],
    "LiteLLM": [(CHAT, {"messages": [HELLO, LITELLM_TURN, HELLO]})],
}


@pytest.mark.parametrize("client", CLIENTS)
async def test_a_client_s_requests_are_served_with_the_voice_example_s_aliases(serve, client):
    example = yaml.safe_load((paths.ROOT / "deploy" / "voice.yaml").read_text())
    manifest = all_routes.manifest()
    manifest["spec"]["gateway"] = example["spec"].get("gateway", {})
    pipeline = await serve(manifest)
    for path, fields in CLIENTS[client]:
        response = await send(pipeline, path, fields)
        assert response.status_code == 200, response.text
        assert b'"error"' not in response.content


def test_the_docs_name_every_field_that_is_dropped():
    pages = "".join(page.read_text() for page in (paths.ROOT / "docs/reference").glob("api*.md"))
    documented = set(re.findall(r"[`.](\w+)(?=[`:])", pages))
    tables = [value for name, value in vars(no_effect).items() if name.isupper() and isinstance(value, dict)]
    assert {field for table in tables for field in table} - documented == set()
