"""POST /v1/images/generations and /v1/images/edits: a prompt and any pictures in, `n` images out."""

import contextlib
import time
from collections.abc import AsyncGenerator, Sequence

from fastapi import APIRouter, Request, Response

from omnistage_api import Json
from omnistage_api.contract import routes
from omnistage_runtime import bulk
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.http import media_types, responses
from omnistage_runtime.gateway.memory import budget
from omnistage_runtime.gateway.memory.spool import Spool
from omnistage_runtime.gateway.native import large_json
from omnistage_runtime.gateway.native.dispatcher import RequestDispatcher
from omnistage_runtime.gateway.native.parsing import bodies
from omnistage_runtime.gateway.native.routes import diffusion_protocol
from omnistage_runtime.gateway.native.routes.images_protocol import ImageEditRequest, ImageGenerationRequest
from omnistage_runtime.gateway.native.routes.usage import token_usage
from omnistage_runtime.gateway.native.served_pipeline import PipelineDependency, ServedPipeline
from omnistage_runtime.media import encode
from omnistage_runtime.stage_client import generation_calls
from omnistage_runtime.stage_client.attempts import StageCall

# Taken for an image whose size the model chooses, until it arrives.
_USUAL_PIXELS = 1024 * 1024
# What Pillow and its codecs take while they encode noise, with the file that they make.
_ENCODING_BYTES_PER_PIXEL = {"png": 10, "jpeg": 10, "webp": 40}

router = APIRouter(route_class=bodies.BoundedRoute)


@router.post("/v1/images/generations")
async def generate(request: ImageGenerationRequest, pipeline: PipelineDependency) -> Response:
    route = request.route(pipeline, pipeline.routes.images, "make images")
    return _Answer(request, pipeline, _stage_calls(pipeline, route, request.params(), [])).reply()


@router.post("/v1/images/edits", openapi_extra=ImageEditRequest.documentation())
async def edit(raw: Request, pipeline: PipelineDependency) -> Response:
    request = await ImageEditRequest.read(raw)
    route = request.route(pipeline, pipeline.routes.images, "make images")
    params = request.params()
    files = await request.attachments(pipeline.options)
    _check_mask(files[0].meta, files[-1].meta)
    return _Answer(request, pipeline, _stage_calls(pipeline, route, params, files)).reply()


def _stage_calls(
    pipeline: ServedPipeline, route: routes.Route, params: Json, files: Sequence[Chunk]
) -> list[StageCall]:
    return generation_calls.build(
        route, diffusion_protocol.file_stages(pipeline.replicas.graph, route), params, files
    )


def _check_mask(image: Json, mask: Json) -> None:
    """OpenAI's rules. vLLM-Omni's `mask_image` has none."""
    if mask["param"] != "mask":
        return
    if not mask["alpha"]:
        remedy = "send a black and white one as 'mask_image'"
        raise RequestError(f"The mask has no transparency to mark what to edit; {remedy}.", param="mask")
    if _size(mask) != _size(image):
        raise RequestError(f"The mask is {_size(mask)}, but the image is {_size(image)}.", param="mask")


def _size(meta: Json) -> str:
    return f"{meta['width']}x{meta['height']}"


class _Answer:
    """No image leaves until all are there, so that an answer is never short."""

    def __init__(
        self, request: ImageGenerationRequest, pipeline: ServedPipeline, calls: Sequence[StageCall]
    ) -> None:
        self._request, self._model = request, pipeline.name
        image_bytes = 3 * max(diffusion_protocol.pixels(calls[-1].params), _USUAL_PIXELS)
        self._passage = RequestDispatcher(
            pipeline.replicas, "images", calls, [], whole=True, chunk_bytes=image_bytes
        )
        self._files = Spool()
        self._images: list[Json] = []
        self._size = ""

    def reply(self) -> Response:
        if self._request.stream:
            return responses.StreamedResponse(self._events(), media_types.EVENT_STREAM)
        return responses.StreamedResponse(self._whole(), media_types.JSON)

    async def _whole(self) -> AsyncGenerator[bytes, None]:
        async for _ in self._progress():
            pass
        body = {"created": int(time.time()), "data": self._images} | self._settings() | self._costs()
        async for piece in large_json.pieces(body):
            yield piece

    async def _events(self) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(self._progress()) as steps:
            async for progress in steps:
                # A comment, which OpenAI's clients skip. It also keeps a proxy from timing out.
                yield f": progress {progress:.3g}\n\n".encode()
        kind = (
            "image_edit.completed"
            if isinstance(self._request, ImageEditRequest)
            else "image_generation.completed"
        )
        common = {"type": kind, "created_at": int(time.time()), "quality": "auto"} | self._settings()
        for image in self._images:
            costs = self._costs() if image is self._images[-1] else {"usage": _usage([])}
            prefix = f"event: {kind}\ndata: ".encode()
            async for piece in large_json.pieces(common | image | costs, prefix, b"\n\n"):
                yield piece

    async def _progress(self) -> AsyncGenerator[float, None]:
        """Runs the request, and keeps its images."""
        async with contextlib.aclosing(self._passage.outputs()) as outputs:
            async for _, chunk in outputs:
                if "image" in chunk.tensors:
                    await bulk.run(self._keep, chunk, size=chunk.tensors["image"].nbytes)
                elif "progress" in chunk.meta:
                    yield chunk.meta["progress"]
        if len(self._images) != self._request.n:
            message = f"The model gave {len(self._images)} of {self._request.n} images."
            raise RequestError(message, 500, code="stage_failed")

    def _keep(self, chunk: Chunk) -> None:
        pixels = chunk.tensors["image"]
        format = self._request.output_format
        start = self._files.size
        with budget.reserved(pixels.shape[0] * pixels.shape[1] * _ENCODING_BYTES_PER_PIXEL[format]):
            self._files.write(encode.image(pixels, format, self._request.output_compression))
        file = large_json.Base64String(self._files, range(start, self._files.size))
        revised = {"revised_prompt": text} if (text := chunk.meta.get("revised_prompt")) else {}
        self._images.append({"b64_json": file} | revised)
        self._size = f"{pixels.shape[1]}x{pixels.shape[0]}"

    def _settings(self) -> Json:
        asked = {"output_format": self._request.output_format, "seed": self._request.seed}
        return {"model": self._model, "size": self._size, "background": "opaque"} | asked

    def _costs(self) -> Json:
        stages = self._passage.stage_metrics()
        return {"usage": _usage(stages)} | (
            {"stage_metrics": stages} if self._request.return_stage_metrics else {}
        )


def _usage(stage_metrics: list[Json]) -> Json:
    usage = token_usage(stage_metrics)
    # Only a language model counts tokens, and it gets no image.
    return usage | {"input_tokens_details": {"text_tokens": usage["input_tokens"], "image_tokens": 0}}
