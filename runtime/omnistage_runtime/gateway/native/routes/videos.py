"""The Videos routes. A job lives in the last stage of its route, and each call here is an errand to that."""

import asyncio
import contextlib
import json
import time
from collections.abc import AsyncGenerator, Sequence
from typing import Annotated, Literal

import msgspec
from fastapi import APIRouter, Query, Request, Response

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.connectors import messages
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.common import video_api
from omnistage_runtime.gateway.http import media_types, responses
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.native import dispatcher, replica_picker, video_routing
from omnistage_runtime.gateway.native.parsing import bodies
from omnistage_runtime.gateway.native.routes import diffusion_protocol
from omnistage_runtime.gateway.native.routes.videos_protocol import VideoGenerationRequest, VideoListQuery
from omnistage_runtime.gateway.native.served_pipeline import PipelineDependency, ServedPipeline
from omnistage_runtime.gateway.native.stage_endpoints import StageEndpoint
from omnistage_runtime.gateway.observability import request_metrics
from omnistage_runtime.media import files
from omnistage_runtime.telemetry import tracing

router = APIRouter(route_class=bodies.BoundedRoute)

_MEDIA_TYPES = {"video": "video/mp4", "thumbnail": "image/webp"}

_Answer = AsyncGenerator[Chunk, None]


@router.post("/v1/videos", openapi_extra=VideoGenerationRequest.documentation())
async def create(raw: Request, pipeline: PipelineDependency) -> Response:
    return _object(await _order(raw, pipeline, wait=False))


@router.post("/v1/videos/sync", openapi_extra=VideoGenerationRequest.documentation())
async def create_and_wait(raw: Request, pipeline: PipelineDependency) -> Response:
    return _file(await _order(raw, pipeline, wait=True), "video")


@router.get("/v1/videos")
async def listing(page: Annotated[VideoListQuery, Query()], pipeline: PipelineDependency) -> Json:
    own, descending = pipeline.routes.videos[-1:], page.order == "desc"
    # The graph of another revision is not known here, so each of its stages is asked.
    holders = [each for each in pipeline.replicas.listed if each.stage_id in own or (own and each.revision)]
    errand = messages.ListVideos(video_routing.new_attempt_id(), page.after, page.limit + 1, descending)
    held = await asyncio.gather(*(_held(holder, pipeline, errand) for holder in holders))
    found = {video["id"]: video for videos in held for video in videos}
    ids = sorted(found, reverse=descending)[: page.limit]
    return video_api.list_page([found[video_id] for video_id in ids], has_more=len(ids) < len(found))


@router.get("/v1/videos/{video_id}")
async def retrieve(video_id: str, pipeline: PipelineDependency) -> Response:
    return _object(_ask(pipeline, messages.VideoAction(video_routing.new_attempt_id(), video_id, "status")))


@router.delete("/v1/videos/{video_id}")
async def delete(video_id: str, pipeline: PipelineDependency) -> Response:
    return _object(_ask(pipeline, messages.VideoAction(video_routing.new_attempt_id(), video_id, "delete")))


@router.get("/v1/videos/{video_id}/content")
async def download(
    video_id: str, pipeline: PipelineDependency, variant: Literal["video", "thumbnail"] = "video"
) -> Response:
    return _file(
        _ask(pipeline, messages.VideoAction(video_routing.new_attempt_id(), video_id, variant)), variant
    )


def _ask(pipeline: ServedPipeline, errand: messages.VideoAction) -> _Answer:
    return video_routing.call_owner(
        video_routing.find_owner(errand.id, pipeline.replicas), pipeline.replicas, errand
    )


async def _held(holder: StageEndpoint, pipeline: ServedPipeline, errand: messages.ListVideos) -> list[Json]:
    """A stage that makes no videos has none, and nor has one that is starting or dead."""
    try:
        return await video_routing.collect_objects(
            video_routing.call_owner(holder, pipeline.replicas, errand)
        )
    except RequestError as error:
        if error.status != 404 and holder.ready:
            raise
        return []


async def _order(raw: Request, pipeline: ServedPipeline, wait: bool) -> _Answer:
    request = await VideoGenerationRequest.read(raw)
    route = request.route(pipeline, pipeline.routes.videos, "make videos")
    params = request.params()
    attached = await request.attachments(pipeline.options)
    takers, measured = (
        diffusion_protocol.file_stages(pipeline.replicas.graph, route),
        request.return_stage_metrics,
    )
    dispatcher.reserve_params(params)
    video = _describe(pipeline.name, params)
    order = messages.CreateVideo(
        video_routing.new_attempt_id(), video, params, {}, takers, measured, wait, tracing.carrier()
    )
    return _place(order, attached, pipeline)


def _describe(model: str, params: Json) -> Json:
    """What the model chooses is "auto" until the video is there."""
    return {
        "object": "video",
        "model": model,
        "prompt": params["prompt"],
        "seed": params["seed"],
        "size": f"{params['width']}x{params['height']}" if params.keys() >= {"width", "height"} else "auto",
        "seconds": f"{params['seconds']:g}" if "seconds" in params else "auto",
        "created_at": int(time.time()),
        "remixed_from_video_id": None,
    }


async def _place(order: messages.CreateVideo, attached: Sequence[Chunk], pipeline: ServedPipeline) -> _Answer:
    """Until it has an answer, an order that loses a stage or finds one busy tries other replicas."""
    binder, answered = replica_picker.ReplicaPicker(pipeline.replicas, pipeline.routes.videos), False
    with request_metrics.measuring("videos"):
        while not answered:
            await pipeline.replicas.wait_for(pipeline.routes.videos)
            owner, bound = _bind(order, binder)
            try:
                async with contextlib.aclosing(
                    video_routing.call_owner(owner, pipeline.replicas, bound, attached)
                ) as answer:
                    async for chunk in answer:
                        answered = True
                        yield chunk
            except RequestError as error:
                if answered or not binder.should_retry(error):
                    raise


def _bind(
    order: messages.CreateVideo, binder: replica_picker.ReplicaPicker
) -> tuple[StageEndpoint, messages.CreateVideo]:
    replicas = binder.pick_replicas()
    owner, route = replicas[max(replicas)], {stage_id: each.address for stage_id, each in replicas.items()}
    video = {"id": video_routing.new_id(owner.address)} | order.video
    bound = msgspec.structs.replace(
        order, attempt_id=video_routing.new_attempt_id(), video=video, route=route
    )
    return StageEndpoint(owner.stage_id, owner.address, ready=True), bound


def _object(answer: _Answer) -> Response:
    async def pieces() -> AsyncGenerator[bytes, None]:
        (body,) = await video_routing.collect_objects(answer)
        yield msgspec.json.encode(body)

    return responses.StreamedResponse(pieces(), media_types.JSON)


def _file(answer: _Answer, variant: str) -> Response:
    async def pieces() -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(answer):
            budget.reserve(dispatcher.STREAM_BYTES)
            video = (await anext(answer)).meta
            reply.headers["Content-Length"] = str(video["bytes"])
            if "stage_metrics" in video:
                reply.headers["X-Stage-Metrics"] = json.dumps(video["stage_metrics"])
            async for chunk in answer:
                yield files.content(chunk)

    reply = responses.StreamedResponse(pieces(), _MEDIA_TYPES[variant])
    return reply
