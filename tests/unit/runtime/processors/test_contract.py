"""Processors in running stages, and pipelines that branch and join."""

import logging

import numpy as np
import openai
import pytest

from omnistage_api import errors, loader
from omnistage_api.resolved import resolve
from omnistage_api.validation import spec_warnings
from omnistage_runtime import processors
from omnistage_runtime.errors import RequestError, StartError
from omnistage_runtime.processors import codes, registry
from tests.doubles.processors import Repeater
from tests.support.runtime import fake_pipelines
from tests.support.runtime.payloads import user_messages
from tests.support.runtime.waits import until

PROMPT = "custom_process_input_func"
CHUNKS = "async_chunk_process_next_stage_input_func"
PAYLOAD = "custom_process_next_stage_input_func"
DOUBLES = "tests.doubles.processors"
BOTH = {CHUNKS: f"{DOUBLES}.shout", PAYLOAD: f"{DOUBLES}.shout_all"}


def manifest(*stages, async_chunk=True):
    """An Echo named `thinker`, then Repeaters. Each is (name, sources, topology keys, engine arguments)."""
    topology = [
        {
            "stage_id": index,
            "model_stage": name,
            "execution_type": "llm_ar",
            "engine": f"{DOUBLES}.Repeater" if sources else "tests.doubles.engines.Echo",
            "input_type": "text" if sources else "messages",
            "input_sources": sources,
        }
        | keys
        for index, (name, sources, keys, _) in enumerate(stages)
    ]
    topology[-1] |= {"final_output": True, "final_output_type": "text"}
    sizing = [{"stage_id": index} | arguments for index, (*_, arguments) in enumerate(stages)]
    whole = fake_pipelines.manifest()
    whole["spec"] |= {
        "topology": {"stages": topology},
        "deploy": {"async_chunk": async_chunk, "stages": sizing},
    }
    return whole


def chain(sender, receiver=None, **options):
    return manifest(("thinker", [], sender, {}), ("next", [0], receiver or {}, {"mark": "!"}), **options)


def diamond(sender=BOTH, **options):
    return manifest(
        ("thinker", [], sender, {}),
        ("left", [0], {}, {"mark": "<"}),
        ("right", [0], {}, {"mark": ">"}),
        ("joiner", [1, 2], {PROMPT: f"{DOUBLES}.join"}, {}),
        **options,
    )


async def answer(pipeline, text):
    reply = await pipeline.client.chat.completions.create(model="doubles", messages=user_messages(text))
    return reply.choices[0].message.content


def find(whole, stage_id=0):
    graph = resolve(loader.parse(whole).spec).graph
    return registry.find(graph, graph.stages[stage_id])


@pytest.mark.parametrize(("async_chunk", "pieces"), [(True, 4), (False, 1)])
async def test_async_chunk_selects_the_producer_and_both_give_the_same(serve, async_chunk, pieces):
    pipeline = await serve(chain(BOTH, async_chunk=async_chunk))
    assert await answer(pipeline, "one two three") == "ONE! TWO! THREE! "
    assert len(pipeline.engine("next").got) == pieces


@pytest.mark.parametrize("field", [CHUNKS, PAYLOAD])
@pytest.mark.parametrize("async_chunk", [True, False])
async def test_a_lone_producer_runs_in_either_mode(serve, field, async_chunk):
    pipeline = await serve(chain({field: BOTH[field]}, async_chunk=async_chunk))
    assert await answer(pipeline, "one two") == "ONE! TWO! "


async def test_chunks_go_on_before_the_sender_has_finished(serve):
    pipeline = await serve(chain(BOTH))
    stream = await pipeline.client.chat.completions.create(
        model="doubles", messages=user_messages("one pause@thinker"), stream=True
    )
    assert [chunk.text for chunk in pipeline.engine("next").got] == ["ONE! "]
    await stream.close()
    await until(lambda: not pipeline.active())


@pytest.mark.parametrize("async_chunk", [True, False])
async def test_each_branch_gets_its_own_form_and_the_joiner_knows_who_said_what(serve, async_chunk):
    pipeline = await serve(diamond(async_chunk=async_chunk))
    assert await answer(pipeline, "one two") == "ONE< TWO< | ONE> TWO>"


async def test_stages_with_no_input_stage_each_get_the_request(serve):
    pipeline = await serve(
        manifest(
            ("thinker", [], {}, {"prefix": "a"}),
            ("second", [], {}, {"prefix": "b"}),
            ("joiner", [0, 1], {PROMPT: f"{DOUBLES}.join"}, {}),
        )
    )
    assert await answer(pipeline, "word") == "a word | b word"


async def test_a_failure_in_one_branch_ends_the_others(serve):
    pipeline = await serve(diamond({}))
    with pytest.raises(openai.InternalServerError, match="The stage right failed"):
        await answer(pipeline, "pause@left fail@right")
    await until(lambda: not pipeline.active())
    assert "left" in pipeline.ended("aborted")


async def test_a_processor_that_stops_reading_holds_nothing_up(serve):
    pipeline = await serve(chain({CHUNKS: f"{DOUBLES}.first_only"}))
    assert await answer(pipeline, "one two three four five") == "one"


@pytest.mark.parametrize("async_chunk", [True, False])
@pytest.mark.parametrize(
    ("word", "status", "message"),
    [
        ("crash", 500, r"processor tests.doubles.processors.shout(_all)? of thinker failed with KeyError; "),
        ("dry", 500, "of thinker failed with RuntimeError; "),
        ("stray", 500, "of thinker gave str, not Chunk"),
        ("refuse", 400, "Not that word"),
    ],
)
async def test_a_processor_that_goes_wrong_fails_only_its_request(serve, async_chunk, word, status, message):
    pipeline = await serve(chain(BOTH, async_chunk=async_chunk))
    with pytest.raises(openai.APIStatusError, match=message) as raised:
        await answer(pipeline, f"fine {word} fine")
    assert raised.value.status_code == status
    assert "secret" not in raised.value.message
    assert await answer(pipeline, "fine") == "FINE! "


async def test_a_prompt_for_another_kind_of_stage_fails_the_request(serve):
    pipeline = await serve(chain({}, {PROMPT: f"{DOUBLES}.for_diffusion"}))
    with pytest.raises(openai.InternalServerError, match="gave DiffusionPrompt, not ArPrompt"):
        await answer(pipeline, "word")


@pytest.mark.parametrize(
    ("field", "name", "message"),
    [
        (CHUNKS, "no_such_module.shout", r"cannot be imported \(ModuleNotFoundError"),
        (CHUNKS, f"{DOUBLES}.whisper", r"cannot be imported \(AttributeError"),
        (CHUNKS, f"{DOUBLES}.undecorated", "is not a processor; decorate it with @processors.chunks"),
        (CHUNKS, f"{DOUBLES}.shout_all", f"is of the kind payload, which belongs in {PAYLOAD}"),
        (PROMPT, f"{DOUBLES}.shout", f"is of the kind chunks, which belongs in {CHUNKS}"),
        (CHUNKS, f"{DOUBLES}.returns", "must be an `async def` that yields"),
        (CHUNKS, f"{DOUBLES}.one_argument", r"must take \(context, chunks\), but takes \(outputs\)"),
        (PAYLOAD, f"{DOUBLES}.awaits", "must be a plain `def`"),
    ],
)
def test_a_wrong_path_kind_or_signature_stops_the_stage(field, name, message):
    with pytest.raises(StartError, match=f"The processor {name}, named in {field}, {message}"):
        find(chain(BOTH | {field: name}))


@pytest.mark.parametrize(
    ("keys", "message"),
    [
        ({CHUNKS: "orpheus_chunk"}, "neither built in nor a dotted path; did you mean .?orpheus_chunks"),
        ({CHUNKS: "orpheus_payload"}, f"another kind of processor; name it in {PAYLOAD}"),
        (
            {PROMPT: "a.b", "execution_type": "llm_generation"},
            "only llm_ar and diffusion stages take a prompt",
        ),
    ],
)
def test_what_needs_no_import_is_rejected_with_the_manifest(keys, message):
    with pytest.raises(errors.ManifestError, match=message):
        loader.parse(chain(keys))


@pytest.mark.parametrize(
    ("whole", "stage_id", "message"),
    [
        (chain({}, {CHUNKS: BOTH[CHUNKS]}), 1, "never runs, as next has no downstream stage"),
        (chain({PAYLOAD: BOTH[PAYLOAD]}), 0, "waits for the whole output of thinker"),
    ],
)
def test_an_idle_processor_is_warned_of_by_the_plan_and_by_the_stage(whole, stage_id, message, caplog):
    (warning,) = spec_warnings.warnings(resolve(loader.parse(whole).spec))
    assert message in warning.message
    with caplog.at_level(logging.WARNING):
        find(whole, stage_id)
    assert caplog.messages == [str(warning)]


def test_the_alternative_that_async_chunk_passes_over_is_no_mistake():
    assert spec_warnings.warnings(resolve(loader.parse(chain(BOTH)).spec)) == []


@pytest.mark.parametrize("config", [object(), ["a"], {"model_max_length": 10**30}])
async def test_a_config_that_no_link_can_carry_stops_only_a_stage_whose_config_is_read(
    serve, monkeypatch, config
):
    monkeypatch.setattr(Repeater, "model_config", property(lambda _: config, lambda *_: None))
    assert await answer(await serve(chain({})), "word") == "word"
    for whole in (chain(BOTH), chain({}, {PROMPT: f"{DOUBLES}.join"})):
        with pytest.raises(StartError, match=r"model_config of the engine .*Repeater as a JSON object"):
            await serve(whole)


def test_token_ids_come_from_the_config_and_have_no_default():
    stage = resolve(loader.parse(chain({})).spec).graph.stages[0]
    model = processors.Model(
        stage, {"talker_config": {"codec_eos_token_id": 2150, "tied": True}, "pad": None}
    )
    assert model.integer("talker_config.codec_eos_token_id") == 2150
    for path in ("pad", "pad.id", "talker_config", "talker_config.tied", "eos_token_id"):
        with pytest.raises(RequestError, match=f"has no whole number {path}"):
            model.integer(path)


@pytest.mark.parametrize(
    ("given", "expected"),
    [
        ([1, 2, 3], [[1, 2, 3]]),
        ([[1, 2, 3], [4, 5, 6]], [[1, 2, 3], [4, 5, 6]]),
        ([[[1, 2, 3]]], [[1, 2, 3]]),
        ([[[1], [2]]], [[1], [2]]),
        ([[1], [2]], [[1], [2]]),
        ([], []),
        (np.zeros((0, 7)), []),
    ],
)
def test_codec_frames_come_out_as_rows(given, expected):
    assert codes.frames(given).tolist() == expected
    assert codes.frames(given).ndim == 2


@pytest.mark.parametrize("shape", [(), (2, 1, 3), (1, 1, 1, 3)])
def test_other_shapes_are_not_guessed_at(shape):
    with pytest.raises(ValueError, match="codec frames have the shape"):
        codes.frames(np.zeros(shape))


def test_wrapping_is_not_flattening():
    array = np.array([[1, 2], [3, 4]])
    (wrapped,) = codes.wrap(array)
    assert wrapped is array
    assert codes.wrap(([1, 2], [3])) == [[1, 2], [3]]
    assert (codes.wrap(None), codes.wrap(0), codes.wrap("ab")) == ([], [0], ["ab"])
    assert codes.flatten([array.T, (5, [np.int64(6)]), None]) == [1, 3, 2, 4, 5, 6]
