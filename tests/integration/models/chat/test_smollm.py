"""SmolLM2 on real vLLM, set up as Qwen3 is: Hermes's tool calls, and reasoning that a request can turn on."""

import asyncio
import base64
import json
from pathlib import Path
from typing import Literal

import openai
import pydantic
import pytest
import pytest_asyncio

from omnistage_runtime.errors import StartError
from tests.support.chat import chat_pipelines
from tests.support.chat.chat_pipelines import ALOUD, checked, refusal, tool
from tests.support.media import samples
from tests.support.runtime import faults
from tests.support.runtime.payloads import user_messages
from tests.support.runtime.waits import until

pytestmark = [pytest.mark.models, pytest.mark.asyncio(loop_scope="module")]

MODEL = {"model": "doubles"}
QUESTION = user_messages("Tell me about the moon.")
WEATHER = tool("weather", city={"enum": ["Paris", "Rome", "Oslo"]})
CLOCK = tool("clock", zone={"enum": ["UTC"]})


class Capital(pydantic.BaseModel):
    city: Literal["Paris", "Rome"]
    big: bool


CAPITAL = {"type": "json_schema", "json_schema": {"name": "capital", "schema": Capital.model_json_schema()}}


class Dozens(pydantic.BaseModel):
    eggs: int = pydantic.Field(multiple_of=12)


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    """The real weights, with two tokens that a chat never uses renamed for the reasoning parser."""
    chat_pipelines.link_smollm(made := tmp_path_factory.mktemp("smollm"))
    for file in made.glob("*.json"):
        text = file.read_text()
        file.write_text(text.replace('"<repo_name>"', '"<think>"').replace('"<reponame>"', '"</think>"'))
    return made


@pytest_asyncio.fixture(scope="module", loop_scope="module")
async def served(folder):
    async with chat_pipelines.on_vllm(
        folder,
        folder,
        chat_template=str(Path(__file__).with_name("template.jinja")),
        default_chat_template_kwargs={"enable_thinking": False},
        tool_call_parser="hermes",
        reasoning_parser="qwen3",
        structured_outputs_config={"disable_any_whitespace": True},
        default_sampling_params={"temperature": 0, "max_tokens": 48},
    ) as pipeline:
        yield pipeline


async def chat(served, messages=QUESTION, **fields):
    return checked(await served.client.chat.completions.create(**MODEL, messages=messages, **fields))


async def streamed(served, messages=QUESTION, **fields):
    async with served.client.chat.completions.stream(**MODEL, messages=messages, **fields) as events:
        assert [checked(event.chunk) async for event in events if event.type == "chunk"]
        # The client's final form refuses an answer that was cut short.
        cut = events.current_completion_snapshot.choices[0].finish_reason == "length"
        return events.current_completion_snapshot if cut else await events.get_final_completion()


def calls(answer):
    found = answer.choices[0].message.tool_calls
    assert all(each.id for each in found)
    return [(each.function.name, json.loads(each.function.arguments)) for each in found]


def asked_and_called(city):
    call = {
        "id": city,
        "type": "function",
        "function": {"name": "weather", "arguments": f'{{"city": "{city}"}}'},
    }
    return [*user_messages(f"Weather in {city}?"), {"role": "assistant", "tool_calls": [call]}]


async def test_log_probabilities_are_those_of_transformers(served, folder):
    import torch
    import transformers

    tokenizer = served.engine("thinker").tokenizer
    text = "<|im_start|>user\nTell me about the moon.<|im_end|>\n<|im_start|>assistant\n"
    prompt = tokenizer.encode(text)
    answer, scoring = await asyncio.gather(
        chat(served, max_tokens=4, temperature=2, seed=1, logprobs=True, top_logprobs=3),
        served.client.completions.create(**MODEL, prompt=prompt, echo=True, logprobs=1, max_tokens=0),
    )
    made = answer.choices[0].logprobs.content
    tokens = prompt + [token for each in made for token in tokenizer.encode(each.token)]
    with torch.no_grad():
        model = transformers.AutoModelForCausalLM.from_pretrained(folder, dtype=torch.float32)
        table = model(torch.tensor([tokens])).logits[0].log_softmax(-1)
    expected = [table[at, token].item() for at, token in enumerate(tokens[1:])]

    (echo,) = scoring.choices
    assert (echo.text, "".join(echo.logprobs.tokens), scoring.usage.completion_tokens) == (text, text, 0)
    found = echo.logprobs.token_logprobs + [each.logprob for each in made]
    assert found == pytest.approx([None, *expected], abs=2e-3)
    best = table[len(prompt) - 1 : -1].topk(3).values.flatten().tolist()
    assert [rival.logprob for each in made for rival in each.top_logprobs] == pytest.approx(best, abs=2e-3)
    assert any(each.token != each.top_logprobs[0].token for each in made)
    assert "".join(each.token for each in made) == answer.choices[0].message.content


async def test_each_choice_has_its_own_seed_and_the_prompt_counts_once(served):
    random = {"temperature": 1.5, "max_tokens": 5}
    three, third, greedy = await asyncio.gather(
        streamed(served, n=3, seed=-2, stream_options={"include_usage": True}, **random),
        chat(served, seed=0, **random),
        chat(served, n=2, max_tokens=3),
    )
    texts = [choice.message.content for choice in three.choices]
    assert (len(set(texts)), texts[2]) == (3, third.choices[0].message.content)
    assert (three.usage.prompt_tokens, three.usage.completion_tokens) == (third.usage.prompt_tokens, 15)
    assert greedy.choices[0].message.content == greedy.choices[1].message.content != ""


async def test_stops_and_biases_shape_the_answer(served):
    tokenizer = served.engine("thinker").tokenizer
    (cat,), end = tokenizer.encode(" cat"), {str(tokenizer.eos_token_id): 100}
    plain, stopped, biased, ended, held, ignored = await asyncio.gather(
        chat(served, max_tokens=6),
        chat(served, max_tokens=6, stop=" moon"),
        chat(served, max_tokens=2, logit_bias={str(cat): 100}),
        chat(served, logit_bias=end, logprobs=True),
        chat(served, logit_bias=end, extra_body={"min_tokens": 2}),
        chat(served, logit_bias=end, max_tokens=4, extra_body={"ignore_eos": True}),
    )
    before, found, _ = plain.choices[0].message.content.partition(" moon")
    assert found
    assert (stopped.choices[0].message.content, stopped.choices[0].finish_reason) == (before, "stop")
    assert biased.choices[0].message.content == " cat cat"
    assert (ended.choices[0].message.content, ended.choices[0].logprobs.content) == ("", [])
    assert [each.usage.completion_tokens for each in (ended, held, ignored)] == [1, 3, 4]


async def test_a_completion_takes_text_or_tokens_and_can_echo_them(served):
    create, text = served.client.completions.create, "The capital of France is"
    tokens = served.engine("thinker").tokenizer.encode(text)
    plain, echoed = await asyncio.gather(
        create(**MODEL, prompt=text, max_tokens=2),
        create(**MODEL, prompt=[tokens, tokens[:2]], max_tokens=2, echo=True, n=2),
    )
    assert checked(plain).choices[0].text.startswith(" Paris")
    assert [each.text for each in checked(echoed).choices[:2]] == [text + plain.choices[0].text] * 2
    assert [each.text[:11] for each in echoed.choices[2:]] == ["The capital"] * 2
    assert (echoed.usage.prompt_tokens, echoed.usage.completion_tokens) == (len(tokens) + 2, 8)


async def test_a_response_format_binds_the_model(served):
    question = user_messages("What is the capital of France?")
    parsed, followed, loose = await asyncio.gather(
        served.client.chat.completions.parse(**MODEL, messages=question, response_format=Capital),
        streamed(served, question, response_format=Capital),
        chat(served, response_format={"type": "json_object"}, max_tokens=3),
    )
    assert parsed.choices[0].message.parsed.city == "Paris"
    assert followed.choices[0].message.parsed == parsed.choices[0].message.parsed
    assert loose.choices[0].message.content.startswith("{")


async def test_the_event_loop_runs_between_the_grammars_of_a_request_s_choices(served, monkeypatch):
    processor, order = served.engine("thinker").llm.input_processor, []
    process = processor.process_inputs

    def noted(*given, **named):
        order.append("grammar")
        asyncio.get_running_loop().call_soon(order.append, "loop")
        return process(*given, **named)

    monkeypatch.setattr(processor, "process_inputs", noted)
    await chat(served, n=3, max_tokens=1, response_format={"type": "json_object"})
    assert order == ["grammar", "loop"] * 3


async def test_a_call_can_be_forced_and_is_not_spoken(served):
    clock = {"type": "function", "function": {"name": "clock"}}
    named, required = await asyncio.gather(
        chat(served, tools=[WEATHER, CLOCK], tool_choice=clock),
        streamed(
            served,
            tools=[openai.pydantic_function_tool(Capital)],
            tool_choice="required",
            parallel_tool_calls=False,
            max_tokens=64,
            **ALOUD,
        ),
    )
    assert (calls(named), named.choices[0].finish_reason) == ([("clock", {"zone": "UTC"})], "stop")
    assert named.choices[0].message.content is None
    (call,) = (message := required.choices[0].message).tool_calls
    assert isinstance(call.function.parsed_arguments, Capital)
    assert (message.audio.transcript, any(base64.b64decode(message.audio.data))) == ("", False)


async def test_the_model_calls_by_itself_as_the_history_shows_it(served):
    history = [*asked_and_called("Rome"), *asked_and_called("Oslo"), *user_messages("Weather in Paris?")]
    strict = WEATHER | {"function": WEATHER["function"] | {"strict": True}}
    schema = {"type": "json_schema", "json_schema": {"name": "x", "schema": Capital.model_json_schema()}}
    whole, followed, either, barred = await asyncio.gather(
        chat(served, history, tools=[WEATHER]),
        streamed(served, history, tools=[strict]),
        chat(served, history, tools=[WEATHER], response_format=schema),
        chat(served, history, tools=[WEATHER], tool_choice="none", max_tokens=2),
    )
    for answer in (whole, followed, either):
        assert (calls(answer), answer.choices[0].finish_reason) == (
            [("weather", {"city": "Paris"})],
            "tool_calls",
        )
    assert barred.choices[0].message.tool_calls is None

    result = {"role": "tool", "tool_call_id": whole.choices[0].message.tool_calls[0].id, "content": "Snow."}
    after, formatted = await asyncio.gather(
        chat(served, [*history, whole.choices[0].message, result], tools=[WEATHER], max_tokens=1),
        chat(
            served,
            user_messages("Answer in JSON: the capital of France?"),
            tools=[strict],
            response_format=schema,
        ),
    )
    turn = served.engine("thinker").tokenizer.encode(
        "\n<|im_start|>user\nSnow.<|im_end|>\n<|im_start|>assistant\n"
    )
    assert after.usage.prompt_tokens == whole.usage.total_tokens + len(turn)
    assert Capital.model_validate_json(formatted.choices[0].message.content)


async def test_reasoning_is_set_apart_and_not_spoken(served):
    answer = await chat(served, max_tokens=5, reasoning_effort="low", **ALOUD)
    message = answer.choices[0].message
    assert message.reasoning.strip()
    assert (message.content, any(base64.b64decode(message.audio.data))) == ("", False)
    assert 0 < answer.usage.completion_tokens_details.reasoning_tokens <= 5


async def test_what_vllm_cannot_serve_is_the_client_s_mistake_and_leaves_it_running(served, subtests):
    def schema(written):
        return {"response_format": {"type": "json_schema", "json_schema": {"name": "x", "schema": written}}}

    picture = chat_pipelines.url_part("image", samples.still(samples.card()))
    for fields, param in [
        ({"logit_bias": {"999999": 1}}, "logit_bias"),
        ({"extra_body": {"stop_token_ids": [999999]}}, "stop_token_ids"),
        (
            {"extra_body": {"chat_template_kwargs": {"chat_template": "x"}}},
            "chat_template_kwargs.chat_template",
        ),
        ({"extra_body": {"chat_template_kwargs": {"tokenizer": 1}}}, "messages"),
        (schema({"type": "number", "multipleOf": 3}), "response_format"),
        (schema({"type": "number", "multipleOf": 3}) | {"tools": [WEATHER]}, "response_format"),
        ({"tools": [openai.pydantic_function_tool(Dozens)]}, "tools"),
        (schema({"type": "string", "format": []}), "response_format"),
        ({"messages": asked_and_called('", "a": ' + "[" * 5000)}, "messages"),
        (schema({"$ref": "#"}), "response_format"),
        (schema({"type": "string", "pattern": "("}), "response_format"),
        ({"tools": [tool("a", x={"type": "nothing"})], "tool_choice": "required"}, "tools"),
        ({"max_tokens": 512}, "max_tokens"),
        ({"messages": user_messages("word " * 600)}, "messages"),
        ({"messages": user_messages([picture])}, "messages[0].content[0].image_url.url"),
    ]:
        with subtests.test(str(fields)[:100]):
            assert (await refusal(chat(served, **fields)))[0] == param
    assert (await refusal(served.client.completions.create(**MODEL, prompt=[[1], [49152]])))[0] == "prompt"
    for clash in ({"min_tokens": 4}, {"ignore_eos": True}, {"stop_token_ids": [0]}):
        answer = await chat(served, **schema({"const": 1}), max_tokens=4, temperature=1, extra_body=clash)
        assert answer.choices[0].message.content.startswith("1")
    for open_ended in ({}, {"type": "object"}):
        assert (await chat(served, **schema(open_ended), max_tokens=2)).choices[0].message.content
    extreme = {"repetition_penalty": 0.01, "top_k": 2**31 - 1, "min_p": 1}
    await chat(served, n=2, seed=2**63 - 1, temperature=1e-30, top_p=1e-300, max_tokens=2, extra_body=extreme)
    await chat(served, temperature=2, max_tokens=2, logprobs=True, top_logprobs=20, extra_body=extreme)


@pytest.mark.parametrize(
    ("arguments", "words"),
    [
        ({"tool_call_parser": "hermez"}, "hermes"),
        ({"reasoning_parser": "qwen33"}, "qwen3"),
        ({"enable_auto_tool_choice": True}, "needs a tool_call_parser"),
        ({"chat_template": "missing.jinja"}, "missing.jinja"),
        ({"structured_outputs_config": {"backend": "none"}}, "structured_outputs_config is not valid"),
    ],
)
async def test_a_wrong_server_option_stops_the_stage_with_its_name(folder, arguments, words):
    with pytest.raises(StartError, match=words):
        async with chat_pipelines.on_vllm(folder, folder, **arguments):
            pass


async def test_a_client_that_leaves_stops_all_of_its_choices(served):
    outputs = served.engine("thinker").llm.output_processor
    stream = await served.client.chat.completions.create(
        **MODEL, messages=QUESTION, n=3, max_tokens=400, stream=True, extra_body={"ignore_eos": True}
    )
    states = await until(lambda: len(outputs.request_states) == 3 and [*outputs.request_states.values()])
    await stream.close()
    await until(lambda: not outputs.request_states)
    assert max(state.detokenizer.num_output_tokens() for state in states) < 400


async def test_vllm_knows_a_request_by_the_id_that_its_client_is_given(served):
    known = served.engine("thinker").llm.output_processor.request_states
    asked = {"messages": QUESTION, "stream": True, "max_tokens": 400, "extra_body": {"ignore_eos": True}}
    async with await served.client.chat.completions.create(**MODEL, **asked) as stream:
        assert any(name.startswith(stream.response.headers["X-Request-Id"]) for name in known)
    await until(lambda: not known)


def told(answer):
    """What a client has of an answer, but for the ids of calls."""
    return answer.usage, [
        (
            each.message.content,
            getattr(each.message, "reasoning", None),
            [(call.function.name, call.function.arguments) for call in each.message.tool_calls or ()],
            each.finish_reason,
            [
                (token.token, round(token.logprob, 2))
                for token in (each.logprobs and each.logprobs.content) or ()
            ],
        )
        for each in answer.choices
    ]


@pytest.mark.parametrize(
    "fields",
    [
        {"logprobs": True, "extra_body": {"repetition_penalty": 1.3}},
        {"logit_bias": {"2": 100}, "extra_body": {"min_tokens": 6}},
        {"n": 2, "max_tokens": 5},
        {"reasoning_effort": "low"},
        {"frequency_penalty": 2, "presence_penalty": 2, "logit_bias": {"260": 9}, "logprobs": True},
        {"response_format": CAPITAL, "temperature": 1, "seed": 1},
        pytest.param(
            {"tools": [WEATHER], "tool_choice": "required", "max_tokens": 32, "parallel_tool_calls": False},
            marks=pytest.mark.slow,
        ),
    ],
    ids=["logprobs", "min_tokens", "n", "reasoning", "penalties", "response_format", "tools"],
)
async def test_an_answer_is_the_same_though_its_stage_dies_twice(served, fields):
    fields = {"max_tokens": 8, "stream_options": {"include_usage": True}} | fields
    expected = await streamed(served, **fields)
    with faults.counting_resumptions() as outcomes:
        async with faults.killing(served, "thinker", [2, 6]):
            assert told(await streamed(served, **fields)) == told(expected)
    assert outcomes == {"resumed": 2}


@pytest.mark.parametrize(
    ("prompt", "stop", "text"),
    [("1, 2, 3, 4, 5,", "7, 8", " 6, "), ("🦜🦜🦜🦜🦜🦜🦜🦜", None, "🦜")],
    ids=["a stop string", "a character"],
)
async def test_what_spans_several_tokens_may_span_several_replicas(served, prompt, stop, text):
    async def complete():
        asked = {"prompt": prompt, "stop": stop, "max_tokens": 9, "stream": True}
        chunks = [
            chunk.choices[0] async for chunk in await served.client.completions.create(**MODEL, **asked)
        ]
        return "".join(chunk.text for chunk in chunks), chunks[-1].finish_reason

    expected = await complete()
    assert expected[0].startswith(text)
    async with faults.killing(served, "thinker", range(1, 14, 2)):
        assert await complete() == expected


async def test_a_random_answer_with_a_penalty_goes_on_too(served):
    fields = {"temperature": 1, "presence_penalty": 1, "max_tokens": 6, "extra_body": {"ignore_eos": True}}
    async with faults.killing(served, "thinker", [3]):
        answer = await streamed(served, **fields, stream_options={"include_usage": True})
    assert answer.usage.completion_tokens == 6


async def test_a_streamed_completion_with_its_prompt_says_that_it_cannot_go_on(served):
    asked = {"prompt": "1, 2,", "echo": True, "max_tokens": 4, "stream": True}
    async with faults.killing(served, "thinker", [2]):
        with pytest.raises(openai.APIError, match="thinker cannot resume a completion that has 'echo'"):
            [chunk async for chunk in await served.client.completions.create(**MODEL, **asked)]
