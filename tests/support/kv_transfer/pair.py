"""The two engines of deploy/prefill-decode.yaml on real vLLM, connected directly in this process."""

import collections
import contextlib
import itertools
import os
import uuid
from pathlib import Path
from typing import NamedTuple
from unittest import mock

import prometheus_client
import yaml

from omnistage_api import loader
from omnistage_api.contract import kv_config
from omnistage_api.resolved import resolve
from omnistage_runtime import current_request, prompts, warmup
from omnistage_runtime.engines import Context, registry
from omnistage_runtime.engines.vllm.kv_transfer.metrics import REASONS
from tests.support.api import manifests
from tests.support.runtime import commands
from tests.support.runtime.metrics_page import metric
from tests.support.runtime.payloads import stream, user_messages

FILE = manifests.ROOT / "deploy" / "prefill-decode.yaml"
GREEDY = {"temperature": 0, "max_tokens": 10}
QUESTION = "Tell me three facts about the moon."

_numbers = itertools.count()


class Answer(NamedTuple):
    token_ids: list[int]
    text: str
    endings: list[tuple[str, dict]]


async def collect(chunks):
    chunks = [chunk async for chunk in chunks]
    return Answer(
        [token for chunk in chunks for token in chunk.meta.get("token_ids", ())],
        "".join(chunk.text for chunk in chunks),
        [(chunk.meta["finish_reason"], chunk.meta["usage"]) for chunk in chunks if "usage" in chunk.meta],
    )


def manifest(*changes, **spec):
    """The shipped manifest, with keys laid over each stage's."""
    written = yaml.safe_load(FILE.read_text())
    deploy = written["spec"]["deploy"]
    overlays = deploy.pop("platforms")["cpu"]["stages"]
    for stage, overlay, change in zip(deploy["stages"], overlays, changes or ({}, {}), strict=True):
        stage |= overlay | change
    written["spec"] |= spec
    return written


def engine(stage_id, written):
    spec = loader.parse(written).spec
    stage = resolve(spec).graph.stages[stage_id]
    context = Context(stage, manifests.settings(spec, stage_id, "cpu"), lambda _: None)
    with mock.patch.dict(os.environ, commands._ENV):
        return contextlib.closing(registry.find(stage)(context))


@contextlib.contextmanager
def started(*changes, **spec):
    written = manifest(*changes, **spec)
    with engine(0, written) as prefill, engine(1, written) as decode:
        yield Pair(prefill, decode)


class Pair:
    def __init__(self, prefill, decode):
        self.prefill, self.decode = prefill, decode
        self._written = prefill._endpoint.config, decode._endpoint.config

    async def warm_up(self):
        for engine in (self.prefill, self.decode):
            for number, (params, inputs) in enumerate(engine.rehearsals()):
                with current_request.serving(warmup.request_id(number)):
                    assert (await collect(engine.generate(params, stream(inputs)))).token_ids

    def configure(self, send=None, receive=None):
        """Change `omni_kv_config`, none of which reaches vLLM, to save starting it again."""
        ends = zip((self.prefill, self.decode), self._written, (send, receive), strict=True)
        for engine, written, change in ends:
            engine._endpoint.config = config = kv_config.KvConfig.model_validate(
                written.model_dump() | (change or {})
            )
            engine._endpoint.pool.limit = config.max_waiting_bytes
        self.prefill._sender = type(self.prefill._sender)(self.prefill, self.prefill._endpoint)

    async def question(self, tokens, text=QUESTION):
        """One of exactly this many tokens, whose first block no other has."""
        opening = f"Question {next(_numbers)}."
        prompt, _ = await self.prefill.prepare(
            prompts.ArPrompt(messages=user_messages(f"{opening} {text}")), {}
        )
        filler = itertools.cycle([" the", " sea", " and", " sky", " are", " blue", " but"])
        return "".join(
            [opening, *itertools.islice(filler, tokens - len(prompt["prompt_token_ids"])), " ", text]
        )

    async def chunks(self, question, edge=lambda chunks: chunks, **sampling):
        params = {"messages": user_messages([question]), "sampling": GREEDY | sampling}
        async with contextlib.aclosing(self.prefill.generate(params, stream([]))) as sent:
            inputs = edge(sent)
            async with contextlib.aclosing(self.decode.generate(params, inputs)) as outputs:
                async for chunk in outputs:
                    yield chunk
            async for _ in inputs:
                pass

    async def ask(self, question, **options):
        with current_request.serving(uuid.uuid4().hex):
            return await collect(self.chunks(question, **options))

    async def alone(self, question, **sampling):
        """One stage's answer: the first engine's, with no transfer, and nothing from its prefix cache."""
        built = prompts.ArPrompt(messages=user_messages(question))
        prompt, sampling = await self.prefill.prepare(built, GREEDY | sampling)
        return await collect(self.prefill.stream_chunks(prompt | {"cache_salt": uuid.uuid4().hex}, sampling))


def page():
    """Of vLLM's own metrics, the registry keeps those of the engine that started last: the receiver's."""
    return prometheus_client.generate_latest().decode()


def count(name, **labels):
    return metric(page(), name, **labels)


def tally(text):
    """What a receiver's metrics say of its prompt tokens and its transfers."""
    sources = {"computed": "local_compute", "cached": "local_cache_hit", "loaded": "external_kv_transfer"}
    tokens = {key: metric(text, "vllm:prompt_tokens_by_source_total", source=s) for key, s in sources.items()}
    failures = {reason: metric(text, "omnistage_kv_recomputed_total", reason=reason) for reason in REASONS}
    return collections.Counter(tokens | failures | {"used": metric(text, "omnistage_kv_loaded_total")})


@contextlib.contextmanager
def counting():
    before, added = tally(page()), {}
    yield added
    added |= tally(page()) - before


def open_buffers():
    return sum("omnistage-kv" in str(file.resolve()) for file in Path("/proc/self/fd").iterdir())
