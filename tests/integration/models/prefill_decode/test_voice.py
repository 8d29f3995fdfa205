"""deploy/voice.yaml with its thinker cut in two, and a prompt builder, through `omnistage run`."""

import base64
import re

import httpx
import pytest
import yaml

from tests.support.api import manifests
from tests.support.kv_transfer import pair
from tests.support.runtime import commands, in_process
from tests.support.runtime.payloads import audio_part, user_messages

pytestmark = [pytest.mark.models, pytest.mark.slow]


def split_thinker():
    manifest = yaml.safe_load((manifests.ROOT / "deploy" / "voice.yaml").read_text())
    stages, sizes = manifest["spec"]["topology"]["stages"], manifest["spec"]["deploy"]["stages"]
    prefill = {"model_stage": "prefill", "final_output": False, "final_output_type": None}
    stages.insert(
        1, stages[1] | prefill | {"custom_process_input_func": "tests.support.kv_transfer.builders.briefly"}
    )
    sends = {"need_send_cache": True, "kv_transfer_criteria": {"type": "prefill_finished"}}
    sizes[1:2] = [sizes[1] | {"omni_kv_config": each} for each in (sends, {"need_recv_cache": True})]
    for number, (stage, size) in enumerate(zip(stages, sizes, strict=True)):
        stage |= {"stage_id": number, "input_sources": [number - 1] if number else []}
        size["stage_id"] = number
    return manifest


async def test_a_spoken_question_is_prefilled_decoded_and_spoken(tmp_path):
    (tmp_path / "voice.yaml").write_text(yaml.safe_dump(split_thinker()))
    with commands.run(tmp_path, tmp_path / "voice.yaml") as command:
        async with in_process.client(command.url(seconds=600)) as impatient:
            client = impatient.with_options(timeout=180)
            question = "Tell me three facts about the moon."
            sound = await client.audio.speech.create(
                model="voice", voice="alloy", input=question, response_format="wav"
            )
            answer = await client.chat.completions.create(
                model="voice",
                messages=user_messages([audio_part(sound.content)]),
                modalities=["text", "audio"],
                audio={"voice": "alloy", "format": "pcm16"},
            )
        scrape = command.expect(r"thinker.*metrics at (\S+)")[1]
        async with httpx.AsyncClient(trust_env=False) as http:
            counted = +pair.tally((await http.get(scrape)).text)
        command.process.terminate()
        assert command.finish() == 0
    (choice,) = answer.choices
    assert re.search(r"\w+ \w+ \w+", choice.message.content)
    assert len(base64.b64decode(choice.message.audio.data)) > 24_000
    assert (choice.finish_reason, answer.usage.completion_tokens) == ("length", 12)
    assert counted == {"loaded": answer.usage.prompt_tokens - 1, "computed": 1, "used": 1}
