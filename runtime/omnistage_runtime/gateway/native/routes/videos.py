"""The routes under `/v1/videos`. Each is an RPC to the pipeline's last video stage, which holds the jobs."""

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

_RpcResponse = AsyncGenerator[Chunk, None]


@router.post("/v1/videos", openapi_extra=VideoGenerationRequest.documentation())
async def create(http_request: Request, pipeline: PipelineDependency) -> Response:
    return _json_response(await _create_job(http_request, pipeline, wait=False))


@router.post("/v1/videos/sync", openapi_extra=VideoGenerationRequest.documentation())
async def create_and_wait(http_request: Request, pipeline: PipelineDependency) -> Response:
    return _file_response(await _create_job(http_request, pipeline, wait=True), "video")


@router.get("/v1/videos")
async def listing(page: Annotated[VideoListQuery, Query()], pipeline: PipelineDependency) -> Json:
    descending = page.order == "desc"
    rpc = messages.ListVideos(
        video_routing.new_attempt_id(), after=page.after, limit=page.limit + 1, descending=descending
    )
    lists = await asyncio.gather(*(_list_jobs(owner, pipeline, rpc) for owner in _possible_owners(pipeline)))
    found = {video["id"]: video for videos in lists for video in videos}
    ids = sorted(found, reverse=descending)[: page.limit]
    return video_api.list_page([found[video_id] for video_id in ids], has_more=len(ids) < len(found))


@router.get("/v1/videos/{video_id}")
async def retrieve(video_id: str, pipeline: PipelineDependency) -> Response:
    return _json_response(_call_owner(pipeline, video_id, "status"))


@router.delete("/v1/videos/{video_id}")
async def delete(video_id: str, pipeline: PipelineDependency) -> Response:
    return _json_response(_call_owner(pipeline, video_id, "delete"))


@router.get("/v1/videos/{video_id}/content")
async def download(
    video_id: str, pipeline: PipelineDependency, variant: Literal["video", "thumbnail"] = "video"
) -> Response:
    return _file_response(_call_owner(pipeline, video_id, variant), variant)


def _call_owner(
    pipeline: ServedPipeline, video_id: str, action: Literal["status", "delete", "video", "thumbnail"]
) -> _RpcResponse:
    owner = video_routing.find_owner(video_id, pipeline.replicas)
    rpc = messages.VideoAction(video_routing.new_attempt_id(), video_id, action)
    return video_routing.call_owner(owner, pipeline.replicas, rpc)


def _possible_owners(pipeline: ServedPipeline) -> list[StageEndpoint]:
    """Return the replicas that may hold jobs.

    The gateway does not know the topology of another revision, so all of that revision's stages are included.
    """
    if not pipeline.routes.videos:
        return []
    last_stage = pipeline.routes.videos[-1]
    return [
        endpoint
        for endpoint in pipeline.replicas.listed
        if endpoint.stage_id == last_stage or endpoint.revision
    ]


async def _list_jobs(owner: StageEndpoint, pipeline: ServedPipeline, rpc: messages.ListVideos) -> list[Json]:
    """Return a replica's jobs. It has none if it generates no videos, is still starting, or has died."""
    try:
        return await video_routing.collect_objects(video_routing.call_owner(owner, pipeline.replicas, rpc))
    except RequestError as error:
        if error.status != 404 and owner.ready:
            raise
        return []


async def _create_job(http_request: Request, pipeline: ServedPipeline, wait: bool) -> _RpcResponse:
    """Read and validate a request. The job is created when the returned generator starts."""
    request = await VideoGenerationRequest.read(http_request)
    route = request.route(pipeline, pipeline.routes.videos, "make videos")
    params = request.params()
    attached = await request.attachments(pipeline.options)
    dispatcher.reserve_params(params)
    rpc = messages.CreateVideo(
        attempt_id=video_routing.new_attempt_id(),
        video=_describe(pipeline.name, params),
        params=params,
        route={},
        file_stages=diffusion_protocol.file_stages(pipeline.replicas.graph, route),
        stage_metrics=request.return_stage_metrics,
        wait=wait,
        trace=tracing.carrier(),
    )
    return _submit(rpc, attached, pipeline)


def _describe(model: str, params: Json) -> Json:
    """Return the job as the API shows it.

    A value that the model chooses is "auto" until the video is done.
    """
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


async def _submit(
    rpc: messages.CreateVideo, attached: Sequence[Chunk], pipeline: ServedPipeline
) -> _RpcResponse:
    """Send a job to its stages. If a replica is lost or busy before the response starts, try others."""
    picker = replica_picker.ReplicaPicker(pipeline.replicas, pipeline.routes.videos)
    has_responded = False
    with request_metrics.measuring("videos"):
        while not has_responded:
            await pipeline.replicas.wait_for(pipeline.routes.videos)
            owner, routed_rpc = _assign_replicas(rpc, picker)
            response = video_routing.call_owner(owner, pipeline.replicas, routed_rpc, attached)
            try:
                async with contextlib.aclosing(response):
                    async for chunk in response:
                        has_responded = True
                        yield chunk
            except RequestError as error:
                if has_responded or not picker.should_retry(error):
                    raise


def _assign_replicas(
    rpc: messages.CreateVideo, picker: replica_picker.ReplicaPicker
) -> tuple[StageEndpoint, messages.CreateVideo]:
    """Pick the replicas for a job. Return its owner, and the RPC with the job's id and route filled in."""
    replicas = picker.pick_replicas()
    owner = replicas[max(replicas)]
    routed_rpc = msgspec.structs.replace(
        rpc,
        attempt_id=video_routing.new_attempt_id(),
        video={"id": video_routing.new_id(owner.address)} | rpc.video,
        route={stage_id: replica.address for stage_id, replica in replicas.items()},
    )
    return StageEndpoint(owner.stage_id, owner.address, ready=True), routed_rpc


def _json_response(rpc_response: _RpcResponse) -> Response:
    async def pieces() -> AsyncGenerator[bytes, None]:
        (body,) = await video_routing.collect_objects(rpc_response)
        yield msgspec.json.encode(body)

    return responses.StreamedResponse(pieces(), media_types.JSON)


def _file_response(rpc_response: _RpcResponse, variant: str) -> Response:
    async def pieces() -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(rpc_response):
            budget.reserve(dispatcher.STREAM_BYTES)
            video = (await anext(rpc_response)).meta
            response.headers["Content-Length"] = str(video["bytes"])
            if "stage_metrics" in video:
                response.headers["X-Stage-Metrics"] = json.dumps(video["stage_metrics"])
            async for chunk in rpc_response:
                yield files.content(chunk)

    response = responses.StreamedResponse(pieces(), _MEDIA_TYPES[variant])
    return response
