"""The Images routes, through the official client."""

import asyncio
import base64
import io
import json

import numpy as np
import openai
import pytest
from openai import types
from PIL import Image

from omnistage_api import loader
from omnistage_api.resolved import resolve
from omnistage_runtime.gateway.native.routes import diffusion_protocol
from omnistage_runtime.media import files
from omnistage_runtime.stage_client import generation_calls
from tests.doubles import pictures
from tests.support.connectors import held_resources
from tests.support.runtime.waits import cancel, until


def png(mode="RGB", size=(32, 16), shade=0):
    Image.new(mode, size, shade).save(file := io.BytesIO(), "png")
    return file.getvalue()


def data_url(data):
    return f"data:image/png;base64,{base64.b64encode(data).decode()}"


def opened(image):
    return Image.open(io.BytesIO(base64.b64decode(image.b64_json)))


def given(pipeline):
    chunks = pipeline.engine("reader").files
    return [(chunk.meta["param"], chunk.meta["role"], files.content(chunk)) for chunk in chunks]


@pytest.fixture
async def pipeline(serve):
    return await serve(pictures.manifest("image"))


async def test_images_have_their_exact_pixels_and_every_stage_gets_the_settings(pipeline):
    extra = {"seed": 5, "negative_prompt": "dog", "guidance_scale": 2.5}
    raw = await pipeline.client.images.with_raw_response.generate(
        model="doubles",
        prompt="a cat",
        n=2,
        size="48x32",
        quality="auto",
        response_format="b64_json",
        user="ada",
        extra_body=extra | {"extra_params": {"eta": [1]}, "return_stage_metrics": True},
    )
    answer = types.ImagesResponse.model_validate_json(raw.content, strict=True)
    for seed, image in zip((5, 6), answer.data, strict=True):
        assert np.array_equal(opened(image), pictures.picture(seed, 48, 32))
        assert image.revised_prompt == "a cat, revised"
    assert (answer.size, answer.output_format, answer.usage.total_tokens) == ("48x32", "png", 5)
    assert [stage["stage"] for stage in answer.stage_metrics] == ["reader", "painter"]
    params = {"prompt": "a cat", "n": 2, "width": 48, "height": 32, "extra": {"eta": [1]}} | extra
    assert pipeline.engine("painter").admitted == [params]
    assert pipeline.engine("reader").admitted == [params | {"files": []}]


async def test_what_is_left_out_is_the_models_to_choose_and_the_drawn_seed_is_told(pipeline):
    answers = [await pipeline.client.images.generate(prompt="a cat", size="auto") for _ in range(2)]
    assert pipeline.engine("painter").admitted == [
        {"prompt": "a cat", "n": 1, "seed": a.seed} for a in answers
    ]
    assert answers[0].seed != answers[1].seed
    assert answers[0].size == "64x48"


async def test_formats_and_compression(pipeline):
    for format in ("jpeg", "webp"):
        asked = {"prompt": "a cat", "output_format": format, "extra_body": {"seed": 1}}
        (fine,) = (await pipeline.client.images.generate(**asked)).data
        (coarse,) = (await pipeline.client.images.generate(**asked, output_compression=5)).data
        assert opened(fine).format == opened(coarse).format == format.upper()
        assert len(coarse.b64_json) < len(fine.b64_json)


async def test_a_stream_has_an_event_for_each_image(pipeline):
    images, asked = pipeline.client.images, {"prompt": "a cat", "n": 2, "stream": True, "partial_images": 1}
    for kind, stream in (
        (types.ImageGenCompletedEvent, images.generate(**asked)),
        (types.ImageEditCompletedEvent, images.edit(**asked, image=png())),
    ):
        events = [kind.model_validate(event.to_dict(), strict=True) async for event in await stream]
        assert [event.usage.total_tokens for event in events] == [0, 5]
        assert np.array_equal(opened(events[1]), pictures.picture(events[1].seed + 1))


async def test_a_stream_shows_progress_and_a_client_that_disconnects_stops_the_work(pipeline):
    body = {"prompt": "pause@painter", "stream": True}
    async with pipeline.http.stream("POST", "/v1/images/generations", json=body) as response:
        lines = response.aiter_lines()
        assert [await anext(lines) for _ in range(3)] == [": progress 0", "", ": progress 0.5"]
    await until(lambda: pipeline.ended("aborted") == {"painter": 1})
    waiting = asyncio.create_task(pipeline.client.images.edit(prompt="pause@reader", image=png()))
    await until(lambda: pipeline.active() == {"reader", "painter"})
    await cancel(waiting)
    await until(lambda: pipeline.ended("aborted") == {"reader": 1, "painter": 2})
    await held_resources.until_none_held()


async def test_a_failure_is_never_a_short_response(pipeline):
    for cue, cause in (("short@painter", "returned 1 of 2 images"), ("fail@painter", "painter failed")):
        with pytest.raises(openai.InternalServerError, match=cause):
            await pipeline.client.images.generate(prompt=cue, n=2)
        stream = await pipeline.client.images.generate(prompt=cue, n=2, stream=True)
        with pytest.raises(openai.APIError, match=cause):
            await anext(stream)
    with pytest.raises(openai.BadRequestError, match="13 steps"):
        await pipeline.client.images.generate(prompt="a", stream=True, extra_body={"num_inference_steps": 13})


async def test_an_edits_files_reach_the_stage_unchanged_however_they_are_spelled(pipeline):
    first, second, mask = png(shade=1), png(shade=2), png("RGBA")
    edit, reader = pipeline.client.images.edit, pipeline.engine("reader")

    extra = {"strength": 0.5, "seed": 1, "extra_params": {"eta": 0.5, "list": [1, 2], "mode": {"name": "x"}}}
    await edit(prompt="7", image=[first, second], mask=mask, store=False, extra_body=extra)
    assert given(pipeline) == [
        ("image", "reference", first),
        ("image", "reference", second),
        ("mask", "mask", mask),
    ]
    assert reader.admitted[0].pop("files") == [file.meta for file in reader.files]
    assert reader.admitted == [
        {"prompt": "7", "n": 1, "strength": 0.5, "seed": 1, "extra": extra["extra_params"]}
    ]

    await edit(prompt="a hat", images=[{"image_url": data_url(first)}])
    assert given(pipeline) == [("images", "reference", first)]

    form = {
        "prompt": "a hat",
        "url": [data_url(first), data_url(second)],
        "extra_params": '{"a": 1}',
        "size": "",
    }
    response = await pipeline.http.post("/v1/images/edits", data=form, files={"mask_image": first})
    assert response.status_code == 200
    assert [(param, role) for param, role, _ in given(pipeline)] == [
        *[("url", "reference")] * 2,
        ("mask_image", "mask"),
    ]
    assert reader.admitted[-1]["extra"] == {"a": 1}


def test_files_go_past_a_stage_that_only_rewrites_the_prompt():
    graph = resolve(loader.parse(pictures.manifest("image")).spec).graph
    assert diffusion_protocol.file_stages(graph, (0, 1)) == [0]
    changes = {"execution_type": "llm_ar"}, {"input_type": "prompt"}
    stages = [stage.model_copy(update=change) for stage, change in zip(graph.stages, changes, strict=True)]
    assert diffusion_protocol.file_stages(graph.model_copy(update={"stages": stages}), (0, 1)) == [1]
    file = files.attach(png(), "image", "image")
    assert generation_calls.build((0, 1, 2), [1], {"n": 3}, [file]) == [
        (0, {"n": 1, "sampling": {}}, False, ()),
        (1, {"n": 3, "files": [file.meta]}, False, [file]),
        (2, {"n": 3}, True, ()),
    ]


async def test_bad_generations_are_rejected_before_any_stage_works(pipeline):
    for fields, param in (
        ({"prompt": " "}, "prompt"),
        ({"prompt": "a" * 32_001}, "prompt"),
        ({"n": 11}, "n"),
        ({"n": 5, "size": "4096x4096"}, "n"),
        ({"size": "4096x4097"}, "size"),
        ({"size": "8193x1"}, "size"),
        ({"size": "0x64"}, "size"),
        ({"size": "64x64", "width": 32}, "size"),
        ({"width": 8192, "height": 8192}, "size"),
        ({"output_format": "svg"}, "output_format"),
        ({"response_format": "url"}, "response_format"),
        ({"background": "transparent"}, "background"),
        ({"quality": "high"}, "quality"),
        ({"style": "vivid"}, "style"),
        ({"lora": {"name": "a"}}, "lora"),
        ({"seed": 2**63}, "seed"),
        ({"num_inference_steps": 0}, "num_inference_steps"),
    ):
        response = await pipeline.http.post("/v1/images/generations", json={"prompt": "a cat"} | fields)
        assert (response.status_code, response.json()["error"]["param"]) == (400, param), fields
    with pytest.raises(openai.NotFoundError):
        await pipeline.client.images.generate(model="other", prompt="a cat")
    assert pipeline.used() == []


async def test_a_misspelled_size_is_told_its_form(pipeline):
    with pytest.raises(openai.BadRequestError, match="such as 1024x1024"):
        await pipeline.client.images.generate(prompt="a cat", size="1024X1024")


async def test_bad_edits_are_rejected_before_any_stage_works(pipeline):
    image = [("image", png())]
    for fields, uploads, status, param, cause in (
        ({}, [("mask", png("RGBA"))], 400, "image", "is required"),
        ({}, [("image", b"not a picture")], 400, "image", "image"),
        ({}, image * 33, 413, "image", "at most 32 files"),
        ({}, [*image, ("mask", png())], 400, "mask", "no transparency"),
        ({}, [*image, ("mask", png("RGBA", (8, 8)))], 400, "mask", "is 8x8, but the image is 32x16"),
        ({}, [*image, ("mask", png("RGBA")), ("mask_image", png())], 400, "mask_image", "not both"),
        ({}, [*image, ("markup", png())], 400, "markup", "not supported"),
        ({}, [*image, ("extra_params[a]", png())], 400, "extra_params", "not a file"),
        ({"extra_params": "{oops"}, image, 400, "extra_params", "not valid JSON"),
        ({"extra_params": "1", "extra_params[a]": "2"}, image, 400, "extra_params", "two shapes"),
        ({"n": ["1", "2"]}, image, 400, "n", "not valid"),
        ({"images": json.dumps([{"file_id": "file-1"}])}, image, 400, "images[0]", "no Files API"),
        ({"url": "a.png"}, image, 400, "url", "cannot be read"),
    ):
        response = await pipeline.http.post("/v1/images/edits", data={"prompt": "a"} | fields, files=uploads)
        error = response.json()["error"]
        assert (response.status_code, error["param"]) == (status, param), error
        assert cause in error["message"]
    assert pipeline.used() == []


async def test_a_pipeline_offers_only_what_it_gives(pipeline):
    assert (await pipeline.client.models.retrieve("doubles")).tasks == ["image", "edit"]
    response = await pipeline.http.post("/v1/videos", json={"prompt": "a cat"})
    assert response.json()["error"]["message"] == "The model 'doubles' cannot make videos."
