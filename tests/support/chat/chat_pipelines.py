"""Manifests, message parts and a pipeline with a real vLLM stage, for the chat tests."""

import base64
import contextlib
import os
import shutil
from pathlib import Path
from unittest import mock

import openai
import pytest

from omnistage_runtime import abilities
from omnistage_runtime.connectors import handshake
from tests.support.runtime import commands, fake_pipelines, in_process

ALL = [*abilities.MEDIA, *abilities.SAMPLING, "n", "logprobs", "tools", "response_format", "prompts", "echo"]
ALOUD = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}
WORD_BYTES = 4800
ON_A_CPU = {
    "dtype": "float32",
    "enforce_eager": True,
    "distributed_executor_backend": "uni",
    "gpu_memory_utilization": 0.1,
    "kv_cache_memory_bytes": 256 << 20,
    "max_model_len": 512,
    "max_num_seqs": 8,
}


def manifest(script, names=("thinker", "voice"), able=ALL):
    written = fake_pipelines.manifest(names, thinker={"script": list(script), "abilities": able})
    written["spec"]["topology"]["stages"][names.index("thinker")]["engine"] = "tests.doubles.engines.Actor"
    return written


@contextlib.asynccontextmanager
async def on_vllm(folder, model, **arguments):
    """A real thinker and a double's voice, behind the real gateway."""
    written = fake_pipelines.manifest(("thinker", "voice"), thinker=ON_A_CPU | arguments)
    written["spec"]["topology"]["stages"][0] |= {
        "engine": "vllm",
        "execution_type": "llm_ar",
        "model": str(model),
    }
    (folder / "token").write_text("secret\n")
    pipeline = in_process.Pipeline(written, handshake.Membership("r1", folder / "token"))
    pipeline.client.timeout = 600
    try:
        with (
            mock.patch.dict(os.environ, commands._ENV),
            contextlib.closing((await pipeline.add("thinker")).engine),
        ):
            await pipeline.add("voice")
            yield pipeline
    finally:
        await pipeline.close()


def link_smollm(folder):
    """Its JSON files are copies, which a test may change."""
    import huggingface_hub

    config = huggingface_hub.try_to_load_from_cache("HuggingFaceTB/SmolLM2-135M-Instruct", "config.json")
    for file in Path(config).parent.iterdir():
        (shutil.copyfile if file.suffix == ".json" else os.symlink)(file, folder / file.name)


def tool(name, **properties):
    schema = {"type": "object", "properties": properties, "required": [*properties]}
    return {"type": "function", "function": {"name": name, "parameters": schema}}


def url_part(kind, data, **more):
    url = f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"
    return {"type": f"{kind}_url", f"{kind}_url": {"url": url, **more}}


def checked(answer):
    """The client builds its objects without validating them."""
    type(answer).model_validate(answer.to_dict(), strict=True)
    return answer


async def refusal(call, status=400):
    with pytest.raises(openai.APIStatusError) as raised:
        await call
    assert raised.value.status_code == status, raised.value.body
    return raised.value.param, raised.value.body["message"]
