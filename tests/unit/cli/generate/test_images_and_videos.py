"""`omnistage generate` for images and videos."""

import base64
import json
from pathlib import Path

import anyio.from_thread
import av
import numpy as np
import pytest
from aiohttp import test_utils, web
from PIL import Image

from omnistage.main import main
from omnistage_runtime.connectors import handshake
from omnistage_runtime.media import encode, files
from tests.doubles import pictures
from tests.support import objects
from tests.support.runtime import in_process

CAT, DOG = (encode.image(pictures.picture(seed), "png") for seed in (1, 2))


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Path("in").mkdir()
    Path("cat.png").write_bytes(CAT)
    Path("in/dog.png").write_bytes(DOG)


@pytest.fixture
def portal():
    """Servers run in a thread, since the command needs the main one."""
    with anyio.from_thread.start_blocking_portal() as portal:
        yield portal


@pytest.fixture
def painting(portal):
    async def start():
        return in_process.Pipeline(pictures.manifest("image"), handshake.Membership("r1", Path("token")))

    Path("token").write_text("secret")
    pipeline = portal.call(start)
    for name in ("reader", "painter"):
        portal.call(pipeline.add, name)
    yield pipeline
    portal.call(pipeline.close)


def generate(lines, *flags):
    Path("in/p.jsonl").write_text("\n".join(map(json.dumps, lines)))
    return main(["generate", "--prompts=in/p.jsonl", "--output-dir=out", "--overwrite", *flags])


def local(gives):
    Path("manifest.json").write_text(json.dumps(pictures.manifest(gives)))
    return "--file=manifest.json"


def test_images_and_edits(painting):
    url = f"--url=http://{in_process.HOST}:{painting.port}"
    lines = [{"text": "a cat"}, {"text": "a dog", "format": "webp", "size": "16x16"}]
    assert generate(lines, url, "--size=32x16", "--seed=4") == 0
    assert np.array_equal(Image.open("out/0001.png"), pictures.picture(4, 32, 16))
    with Image.open("out/0002.webp") as second:
        assert (second.format, second.size) == ("WEBP", (16, 16))
    for own, wanted in (({}, [CAT]), ({"reference": ["dog.png", "../cat.png"]}, [DOG, CAT])):
        assert generate([{"text": "a hat"} | own], url, "--task=edit", "--reference=cat.png") == 0
        assert list(map(files.content, painting.engine("reader").files)) == wanted


@pytest.mark.processes
def test_videos_from_stages_that_are_processes(capsys, monkeypatch):
    monkeypatch.setenv("PYTHONPATH", str(objects.DEPLOY.parent))
    lines = [{"text": "a cat"}, {"text": "fail@filmer"}, {"text": "a dog", "reference": ["dog.png"] * 2}]
    assert generate(lines, local("video"), "--seconds=2", "--set=fps=4", "--logs=logs") == 1
    assert sorted(path.name for path in Path("out").iterdir()) == ["0001.mp4", "0003.mp4"]
    with av.open("out/0003.mp4") as file:
        assert len(list(file.decode(video=0))) == 8
    output = capsys.readouterr()
    assert "line 2: The stage filmer failed" in output.err
    assert "\nfilmer " in output.out


def test_vllm_omni_gets_its_own_field_names(portal):
    asked = []

    async def card(_):
        return web.json_response({"data": [{"id": "omni", "tasks": ["video"]}]})

    async def answer(request):
        form = await request.post()
        asked.append(
            (request.path, [(key, getattr(value, "content_type", value)) for key, value in form.items()])
        )
        image = {"data": [{"b64_json": base64.b64encode(DOG).decode()}]}
        return web.Response(body=b"film") if "videos" in request.path else web.json_response(image)

    app = web.Application()
    app.add_routes([web.get("/v1/models", card), web.post("/v1/{path:.*}", answer)])
    with portal.wrap_async_context_manager(test_utils.TestServer(app)) as server:
        flags = f"--url={server.make_url('/v1')}", "--reference=cat.png"
        for more in (["--seconds=4"], ["--reference=cat.png"], ["--task=edit"]):
            assert generate([{"text": "a"}], *flags, *more) == 0
    common = [("model", "omni"), ("prompt", "a")]
    assert asked == [
        ("/v1/videos/sync", [*common, ("seconds", "4"), ("input_reference", "image/png")]),
        ("/v1/videos/sync", [*common, *[("input_references", "image/png")] * 2]),
        ("/v1/images/edits", [*common, ("n", "1"), ("output_format", "png"), ("image", "image/png")]),
    ]
    assert (Path("out/0001.mp4").read_bytes(), Path("out/0001.png").read_bytes()) == (b"film", DOG)


@pytest.mark.parametrize(
    ("own", "flags", "words"),
    [
        ({}, ["--task=edit"], "line 1: has no image to edit"),
        ({}, ["--reference=cat.png"], "it needs --task edit or video"),
        ({"reference": "cat.png"}, ["--task=edit"], "in/cat.png: No such file"),
        ({"reference": 1}, ["--task=edit"], "must be a file's path"),
        ({}, ["--size=9000x9000"], "The settings: The size is too large"),
        ({}, ["--format=jpg"], "did you mean 'jpeg'?"),
        ({"n": 2}, [], "'n' is set by this command"),
    ],
)
def test_a_mistake_is_rejected_before_any_model_loads(capsys, own, flags, words):
    assert generate([{"text": "a"} | own], local("image"), *flags) == 2
    assert words in capsys.readouterr().err
