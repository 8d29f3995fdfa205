"""A model with no chat template and no parsers, on real vLLM."""

import json

import pytest

from tests.support.chat import chat_pipelines
from tests.support.chat.chat_pipelines import refusal, tool
from tests.support.runtime.payloads import user_messages

pytestmark = [pytest.mark.models, pytest.mark.slow]


async def test_it_completes_text_and_says_why_it_cannot_chat(tmp_path):
    chat_pipelines.link_smollm(tmp_path)
    config = json.loads((tmp_path / "tokenizer_config.json").read_text())
    del config["chat_template"]
    (tmp_path / "tokenizer_config.json").write_text(json.dumps(config))
    async with chat_pipelines.on_vllm(tmp_path, tmp_path) as served:
        asked = {"model": "doubles", "max_tokens": 1, "temperature": 0}
        answer = await served.client.completions.create(**asked, prompt="The capital of France is")
        assert answer.choices[0].text == " Paris"
        chat = served.client.chat.completions.create
        assert "chat template" in (await refusal(chat(**asked, messages=user_messages("hi"))))[1]
        param, message = await refusal(chat(**asked, messages=user_messages("hi"), tools=[tool("a")]))
        assert (param, "tool_call_parser" in message) == ("tools", True)
