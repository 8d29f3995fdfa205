"""Video jobs, through the official client and more than one gateway."""

import asyncio
import base64
import dataclasses
import io
import json
import random
import tempfile

import av
import httpx
import numpy as np
import openai
import pytest
from openai import types
from PIL import Image

from omnistage_api.v1alpha1.policies import Timeouts
from omnistage_runtime.media import encode, files
from omnistage_runtime.stage.videos import job_store, temp_dir, video_job
from tests.doubles import pictures
from tests.support.connectors import held_resources
from tests.support.media import samples
from tests.support.runtime import in_process, payloads, waits
from tests.support.runtime.waits import until

# Its stages share this process, but encoding makes it too long for the quick suite.
pytestmark = [pytest.mark.processes, pytest.mark.filterwarnings("ignore:The Sora API")]

MANIFEST = pictures.manifest("video")


@pytest.fixture(autouse=True)
def stored(tmp_path, monkeypatch):
    """Gives the files that stages keep."""
    (disk := tmp_path / "disk").mkdir()
    monkeypatch.setattr(tempfile, "tempdir", str(disk))
    return lambda: list(disk.glob("*/*"))


@pytest.fixture
async def pipeline(serve):
    return await serve(MANIFEST)


@pytest.fixture
def gateway(serve):
    """Starts one more gateway, which discovery tells of these endpoints."""

    async def start(endpoints):
        other = await serve(MANIFEST, without=("reader", "filmer"))
        await asyncio.sleep(0)
        other.replicas.update(endpoints)
        return other

    return start


async def reaching(videos, job, **wanted):
    async def reached():
        found = await videos.retrieve(job.id)
        return wanted.items() <= found.to_dict().items() and found

    return await until(reached)


async def film(videos, prompt="a cat", **extra):
    return await videos.create_and_poll(prompt=prompt, poll_interval_ms=10, extra_body=extra)


async def refusal(call):
    with pytest.raises(openai.APIStatusError) as caught:
        await call
    return caught.value.status_code, caught.value.code


def frames(content):
    with av.open(io.BytesIO(content)) as file:
        return np.stack([frame.to_ndarray(format="rgb24") for frame in file.decode(video=0)]).astype(int)


async def test_a_job_outlives_the_gateway_that_made_it(pipeline, gateway, stored):
    maker = await gateway(pipeline.endpoints())
    await maker.replicas.has_been_ready.wait()
    extra = {"seed": 3, "fps": 2, "return_stage_metrics": True}
    prompt, videos = "queue@filmer pause@filmer", pipeline.client.videos
    job = await maker.client.videos.create(prompt=prompt, seconds="4", size="64x32", extra_body=extra)
    assert (job.status, job.progress, job.size, job.seconds, job.expires_at) == (
        "queued",
        0,
        "64x32",
        "4",
        None,
    )
    await maker.close()

    assert await refusal(videos.download_content(job.id)) == (409, "video_not_ready")
    await until(lambda: pipeline.ended("finished") == {"reader": 1})
    assert await videos.retrieve(job.id) == job
    pipeline.engine("filmer").resume.set()
    done = await videos.poll(job.id, poll_interval_ms=10)
    assert (done.status, done.progress, done.num_frames) == ("completed", 100, 8)
    assert done.expires_at == done.completed_at + 24 * 3600
    assert [stage["stage"] for stage in done.stage_metrics] == ["reader", "filmer"]

    content = (await videos.download_content(job.id)).content
    wanted = np.stack([pictures.picture(3 + 16 * number, 64, 32) for number in range(8)])
    assert np.abs(frames(content) - wanted).mean(axis=(1, 2, 3)).max() < 5
    assert len(payloads.samples(content)[1]) / 24_000 == pytest.approx(4, abs=0.15)
    thumbnail = Image.open(io.BytesIO((await videos.download_content(job.id, variant="thumbnail")).content))
    assert (thumbnail.format, thumbnail.size) == ("WEBP", (64, 32))

    deleted = await videos.delete(job.id)
    assert types.VideoDeleteResponse.model_validate(deleted.to_dict(), strict=True).deleted
    assert await refusal(videos.retrieve(job.id)) == (404, "not_found")
    assert stored() == []


async def test_a_job_shows_its_progress_and_is_of_the_clients_type(pipeline):
    videos = pipeline.client.videos
    job = await videos.create(prompt="pause@filmer", size="1280x720", extra_body={"num_frames": 1})
    halfway = await reaching(videos, job, status="in_progress", progress=50)
    pipeline.engine("filmer").resume.set()
    done = await videos.poll(job.id, poll_interval_ms=10)
    checked = [types.Video.model_validate(video.to_dict(), strict=True) for video in (job, halfway, done)]
    assert [video.seconds for video in checked] == ["auto", "auto", "0.125"]


async def test_references_reach_the_stage_however_they_are_spelled(pipeline):
    image, sound = encode.image(pictures.picture(1), "png"), payloads.silence(0.1)
    videos = pipeline.client.videos
    clip = (await pipeline.http.post("/v1/videos/sync", json={"prompt": "a cat"})).content

    def url(data):
        return f"data:application/octet-stream;base64,{base64.b64encode(data).decode()}"

    def given():
        chunks = pipeline.engine("reader").files
        return [(chunk.meta["kind"], chunk.meta["role"], files.content(chunk)) for chunk in chunks]

    await videos.create_and_poll(prompt="a cat", input_reference=image, poll_interval_ms=10)
    assert given() == [("image", "reference", image)]
    await film(videos, input_reference={"image_url": url(clip)})
    assert given() == [("video", "reference", clip)]
    await film(
        videos,
        last_frame=url(image),
        audio_reference=json.dumps({"audio_url": url(sound)}),
        video_reference=[{"video_url": url(clip)}] * 2,
        enable_frame_interpolation=False,
    )
    clips = [("video", "reference", clip)] * 2
    assert given() == [*clips, ("audio", "reference", sound), ("image", "last_frame", image)]


async def test_a_bad_request_is_rejected_and_makes_no_job(pipeline):
    for fields, param in (
        ({"num_inference_steps": 13}, "num_inference_steps"),
        ({"seconds": 121}, "seconds"),
        ({"seconds": 100, "fps": 100}, "seconds"),
        ({"num_frames": 300, "size": "4096x4096"}, "num_frames"),
        ({"num_outputs_per_prompt": 2}, "num_outputs_per_prompt"),
        ({"control_type": "edge"}, "control_type"),
        ({"input_reference[file_id]": "file-1"}, "input_reference"),
        ({"video_reference": "data:video/mp4;base64,AAAA"}, "video_reference"),
    ):
        response = await pipeline.http.post("/v1/videos", data={"prompt": "a cat"} | fields)
        assert (response.status_code, response.json()["error"]["param"]) == (400, param), fields
    noise = samples.noise(8, 32, 32, 3)
    for data in (samples.movie(noise), samples.still(noise[0], "jpeg"), payloads.silence(0.1)):
        with pytest.raises(openai.BadRequestError, match="cut short") as caught:
            await pipeline.client.videos.create(prompt="a cat", input_reference=data[: len(data) // 2])
        assert caught.value.param == "input_reference"
    for path, param in (
        ("?limit=101", "limit"),
        ("?after=x", "after"),
        ("/x/content?variant=spritesheet", "variant"),
    ):
        assert (await pipeline.http.get(f"/v1/videos{path}")).json()["error"]["param"] == param
    assert (await pipeline.client.videos.list()).data == []
    assert pipeline.ended("finished") == {}


async def test_deleting_a_running_job_leaves_nothing_in_any_stage(pipeline, stored):
    videos = pipeline.client.videos
    await videos.delete((await film(videos)).id)
    tasks = len(asyncio.all_tasks())
    jobs = [await videos.create(prompt=cue) for cue in ("pause@reader", "halt@filmer")]
    await until(stored)
    for job in jobs:
        await videos.delete(job.id)
    assert stored() == []
    await until(lambda: pipeline.ended("aborted") == {"reader": 1, "filmer": 2})
    await until(lambda: len(asyncio.all_tasks()) <= tasks)
    await held_resources.until_none_held()


async def test_clients_that_disconnect_or_delete_at_any_moment_leave_nothing(pipeline, stored):
    videos, chance = pipeline.client.videos, random.Random(6)

    async def client(patience, prompt):
        creating = asyncio.create_task(videos.create(prompt=prompt))
        await asyncio.sleep(patience)
        await waits.cancel(creating)
        if not creating.cancelled():
            await videos.delete(creating.result().id)

    for prompt in ["a cat", "fail@filmer", "halt@filmer"] * 6:
        await client(chance.random() ** 2 / 20, prompt)

    async def is_swept():
        # A client may have left just after its job was made.
        for job in (await videos.list()).data:
            await pipeline.http.delete(f"/v1/videos/{job.id}")
        return not (stored() or pipeline.active() or held_resources.held())

    await until(is_swept)
    assert (await film(videos)).status == "completed"


async def test_a_job_that_fails_says_why(pipeline, stored):
    videos = pipeline.client.videos
    for cue, cause in (
        ("fail@filmer", "filmer failed with RuntimeError"),
        ("short@filmer", "gave no frames"),
    ):
        job = await film(videos, cue)
        assert (job.status, job.error.code) == ("failed", "stage_failed")
        assert cause in job.error.message
        assert await refusal(videos.download_content(job.id)) == (409, "video_failed")
    job = await videos.create(prompt="pause@reader")
    await pipeline.stages["reader"][0].kill()
    error = (await reaching(videos, job, status="failed")).error
    assert (error.code, error.message) == (
        "stage_unavailable",
        "The stage reader disconnected during the request.",
    )
    await until(lambda: not pipeline.active())
    assert stored() == []


async def test_an_id_is_looked_up_among_the_listed_replicas(pipeline, stored):
    videos = pipeline.client.videos
    job, _ = await videos.create(prompt="halt@filmer"), await videos.create(prompt="pause@reader")
    await until(stored)
    assert await refusal(videos.retrieve("video_1")) == (404, "not_found")
    assert await refusal(videos.retrieve(f"video_{'0' * 32}.{job.id[-12:]}")) == (404, "not_found")
    await pipeline.stages["filmer"][0].kill()
    assert stored() == []
    await until(lambda: not pipeline.active())
    for call in (videos.retrieve(job.id), videos.list()):
        assert await refusal(call) == (503, "stage_unavailable")
    pipeline.replicas.update(endpoint._replace(ready=False) for endpoint in pipeline.endpoints())
    assert (await videos.list()).data == []
    pipeline.replicas.update(pipeline.endpoints()[:1])
    assert await refusal(videos.retrieve(job.id)) == (410, "stage_gone")


async def test_jobs_take_turns_among_owners_and_are_listed_as_one(pipeline, gateway):
    await pipeline.add("filmer")
    made = [(await pipeline.client.videos.create(prompt="pause@filmer")).id for _ in range(5)]
    assert [len(replica.engine.admitted) for replica in pipeline.stages["filmer"]] == [3, 2]
    videos = (await gateway(pipeline.endpoints())).client.videos
    assert [job.id async for job in videos.list(limit=2, order="asc")] == made
    assert [(await videos.delete(job.id)).id async for job in videos.list(limit=2)] == made[::-1]
    assert (await videos.list()).data == []


async def test_a_stopping_owner_finishes_its_job_for_a_gateway_of_the_next_revision(pipeline, membership):
    job = await pipeline.client.videos.create(prompt="pause@filmer")
    draining = asyncio.create_task(pipeline.stages["filmer"][0].server.drain(Timeouts(drainSeconds=0)))
    newer = in_process.Pipeline(MANIFEST, dataclasses.replace(membership, revision="r2"))
    try:
        reader, filmer = (endpoint._replace(revision="r1") for endpoint in pipeline.endpoints())
        newer.replicas.update([reader, filmer._replace(ready=False)])
        videos = newer.client.videos
        assert [endpoint.id async for endpoint in videos.list()] == [job.id]
        assert await refusal(videos.create(prompt="a cat")) == (503, "stage_unavailable")
        pipeline.engine("filmer").resume.set()
        await reaching(videos, job, status="completed")
        assert not (await asyncio.wait([draining], timeout=0.5))[0]
        assert len(frames((await videos.download_content(job.id)).content)) == 8
        await asyncio.wait_for(draining, waits.TIMEOUT_SECONDS / 2)
    finally:
        await newer.close()


async def test_a_full_queue_or_a_busy_stage_sends_a_job_elsewhere_and_then_gives_429(pipeline, monkeypatch):
    monkeypatch.setattr(job_store, "MAX_UNFINISHED", 1)
    videos = pipeline.client.videos
    await videos.create(prompt="pause@filmer")
    assert await refusal(videos.create(prompt="a cat")) == (429, "overloaded")
    await pipeline.add("filmer")
    await pipeline.add("reader")
    for _ in range(2):
        assert (await film(videos)).status == "completed"
    for reader in pipeline.stages["reader"]:
        reader.engine.busy = True
    assert await refusal(videos.create(prompt="a cat")) == (429, "overloaded")
    assert len((await videos.list()).data) == 3


@pytest.mark.parametrize("bound", ["MAX_KEPT", "MAX_STORED_BYTES"])
async def test_a_full_disk_rejects_new_jobs_and_keeps_the_old(pipeline, monkeypatch, bound):
    monkeypatch.setattr(job_store, bound, 1)
    videos = pipeline.client.videos
    job = await film(videos)
    with pytest.raises(openai.RateLimitError, match="cannot store more videos"):
        await film(videos)
    await videos.delete(job.id)
    assert (await film(videos)).status == "completed"


async def test_a_video_expires(pipeline, monkeypatch, stored):
    monkeypatch.setattr(video_job, "KEEP_SECONDS", 0)
    videos = pipeline.client.videos
    job = await videos.create(prompt="halt@filmer")
    await until(stored)
    pipeline.engine("filmer").resume.set()
    await until(lambda: not stored())
    assert await refusal(videos.retrieve(job.id)) == (404, "not_found")


def test_the_folder_of_a_dead_process_is_cleared_and_a_living_ones_is_not(stored):
    with temp_dir.folder() as living:
        (dead := living.with_name("omnistage-videos-dead")).mkdir()
        for folder in (living, dead):
            (folder / "a.mp4").touch()
        with temp_dir.folder():
            assert stored() == [living / "a.mp4"]
    assert list(living.parent.iterdir()) == []


async def test_sync_responds_with_the_video_and_keeps_nothing(pipeline, stored):
    def post(prompt, **fields):
        return pipeline.http.post("/v1/videos/sync", data={"prompt": prompt} | fields)

    response = await post("noise@filmer", size="320x240", num_frames=12, return_stage_metrics=True)
    assert int(response.headers["Content-Length"]) == len(response.content) > 512 << 10
    assert (response.headers["Content-Type"], len(frames(response.content))) == ("video/mp4", 12)
    assert len(json.loads(response.headers["X-Stage-Metrics"])) == 2
    assert (await post("fail@filmer")).status_code == 500
    await until(lambda: not stored())
    leaving = asyncio.create_task(post("halt@filmer"))
    await until(stored)
    await waits.cancel(leaving)
    await until(lambda: pipeline.ended("aborted") == {"filmer": 1} and not stored())
    assert (await pipeline.client.videos.list()).data == []


async def test_a_download_that_loses_its_owner_is_truncated(pipeline, stored):
    job = await film(pipeline.client.videos)
    with next(path for path in stored() if path.suffix == ".mp4").open("ab") as file:
        # More than the sockets on the way can hold.
        file.truncate(1 << 30)
    async with pipeline.http.stream("GET", f"/v1/videos/{job.id}/content") as response:
        await pipeline.stages["filmer"][0].kill()
        with pytest.raises(httpx.RemoteProtocolError):
            await response.aread()
