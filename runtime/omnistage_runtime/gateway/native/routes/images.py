"""`POST /v1/images/generations` and `/v1/images/edits`: generates or edits images from a prompt."""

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

# The size that is assumed for an image until it arrives, if the model chooses the size.
_ASSUMED_PIXELS = 1024 * 1024
# The memory that Pillow uses to encode noise, which is the worst case. It includes the output file.
_ENCODING_BYTES_PER_PIXEL = {"png": 10, "jpeg": 10, "webp": 40}

router = APIRouter(route_class=bodies.BoundedRoute)


@router.post("/v1/images/generations")
async def generate(request: ImageGenerationRequest, pipeline: PipelineDependency) -> Response:
    route = request.route(pipeline, pipeline.routes.images, "make images")
    return _ImageResponse(request, pipeline, _stage_calls(pipeline, route, request.params(), [])).response()


@router.post("/v1/images/edits", openapi_extra=ImageEditRequest.documentation())
async def edit(http_request: Request, pipeline: PipelineDependency) -> Response:
    request = await ImageEditRequest.read(http_request)
    route = request.route(pipeline, pipeline.routes.images, "make images")
    params = request.params()
    files = await request.attachments(pipeline.options)
    _check_mask(files[0].meta, files[-1].meta)
    return _ImageResponse(request, pipeline, _stage_calls(pipeline, route, params, files)).response()


def _stage_calls(
    pipeline: ServedPipeline, route: routes.Route, params: Json, files: Sequence[Chunk]
) -> list[StageCall]:
    file_stages = diffusion_protocol.file_stages(pipeline.replicas.graph, route)
    return generation_calls.build(route, file_stages, params, files)


def _check_mask(image: Json, mask: Json) -> None:
    """Apply OpenAI's rules to a `mask`. vLLM-Omni's `mask_image` has no such rules."""
    if mask["param"] != "mask":
        return
    if not mask["alpha"]:
        remedy = "send a black and white one as 'mask_image'"
        raise RequestError(f"The mask has no transparency to mark what to edit; {remedy}.", param="mask")
    if _size(mask) != _size(image):
        raise RequestError(f"The mask is {_size(mask)}, but the image is {_size(image)}.", param="mask")


def _size(meta: Json) -> str:
    return f"{meta['width']}x{meta['height']}"


class _ImageResponse:
    """Runs an image request and writes its response. No image is sent until all have arrived."""

    def __init__(
        self, request: ImageGenerationRequest, pipeline: ServedPipeline, calls: Sequence[StageCall]
    ) -> None:
        self._request = request
        self._model = pipeline.name
        self._expected_pixels = max(diffusion_protocol.pixels(calls[-1].params), _ASSUMED_PIXELS)
        self._dispatcher = RequestDispatcher(
            pipeline.replicas, "images", calls, inputs=[], whole=True, chunk_bytes=3 * self._expected_pixels
        )
        self._spool = Spool()
        self._images: list[Json] = []
        self._size = ""

    def response(self) -> Response:
        if self._request.stream:
            return responses.StreamedResponse(self._events(), media_types.EVENT_STREAM)
        return responses.StreamedResponse(self._json_body(), media_types.JSON)

    async def _json_body(self) -> AsyncGenerator[bytes, None]:
        async for _ in self._generate():
            pass
        body = {"created": int(time.time()), "data": self._images} | self._settings() | self._usage_fields()
        async for piece in large_json.pieces(body):
            yield piece

    async def _events(self) -> AsyncGenerator[bytes, None]:
        async with contextlib.aclosing(self._generate()) as steps:
            async for progress in steps:
                # A comment, which OpenAI's clients skip. It also keeps a proxy from timing out.
                yield f": progress {progress:.3g}\n\n".encode()
        is_edit = isinstance(self._request, ImageEditRequest)
        kind = "image_edit.completed" if is_edit else "image_generation.completed"
        common = {"type": kind, "created_at": int(time.time()), "quality": "auto"} | self._settings()
        for image in self._images:
            usage = self._usage_fields() if image is self._images[-1] else {"usage": _usage([])}
            prefix = f"event: {kind}\ndata: ".encode()
            async for piece in large_json.pieces(common | image | usage, prefix, b"\n\n"):
                yield piece

    async def _generate(self) -> AsyncGenerator[float, None]:
        """Run the request and store its images. Yield its progress, from 0 to 1."""
        # Reserved before any stage works, so that a finished image is never dropped for lack of memory.
        budget.reserve(self._encoding_bytes(self._expected_pixels))
        async with contextlib.aclosing(self._dispatcher.outputs()) as outputs:
            async for _, chunk in outputs:
                if "image" in chunk.tensors:
                    await bulk.run(self._encode_image, chunk, size=chunk.tensors["image"].nbytes)
                elif "progress" in chunk.meta:
                    yield chunk.meta["progress"]
        if len(self._images) != self._request.n:
            message = f"The model returned {len(self._images)} of {self._request.n} images."
            raise RequestError(message, 500, code="stage_failed")

    def _encoding_bytes(self, pixels: int) -> int:
        return pixels * _ENCODING_BYTES_PER_PIXEL[self._request.output_format]

    def _encode_image(self, chunk: Chunk) -> None:
        pixels = chunk.tensors["image"]
        format = self._request.output_format
        start = self._spool.size
        unexpected_pixels = max(0, pixels.shape[0] * pixels.shape[1] - self._expected_pixels)
        with budget.reserved(self._encoding_bytes(unexpected_pixels)):
            self._spool.write(encode.image(pixels, format, self._request.output_compression))
        file = large_json.Base64String(self._spool, range(start, self._spool.size))
        image: Json = {"b64_json": file}
        if revised_prompt := chunk.meta.get("revised_prompt"):
            image["revised_prompt"] = revised_prompt
        self._images.append(image)
        self._size = f"{pixels.shape[1]}x{pixels.shape[0]}"

    def _settings(self) -> Json:
        requested = {"output_format": self._request.output_format, "seed": self._request.seed}
        return {"model": self._model, "size": self._size, "background": "opaque"} | requested

    def _usage_fields(self) -> Json:
        stage_metrics = self._dispatcher.stage_metrics()
        fields: Json = {"usage": _usage(stage_metrics)}
        if self._request.return_stage_metrics:
            fields["stage_metrics"] = stage_metrics
        return fields


def _usage(stage_metrics: list[Json]) -> Json:
    usage = token_usage(stage_metrics)
    # Only a language model stage, such as a prompt rewriter, counts tokens, and it gets no image.
    return usage | {"input_tokens_details": {"text_tokens": usage["input_tokens"], "image_tokens": 0}}
