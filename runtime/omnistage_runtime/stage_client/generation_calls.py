"""Builds what each stage is sent in a request for an image or a video."""

from collections.abc import Collection, Sequence

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.stage_client.attempts import StageCall


def build(
    route: Collection[int], file_stages: Collection[int], params: Json, files: Sequence[Chunk]
) -> list[StageCall]:
    """Return the call for each stage of `route`.

    The stages in `file_stages` get the files as input. They also get the files' metadata in `params`, so that
    they can reject unsuitable files at admission.
    """

    def call(stage_id: int) -> StageCall:
        returns_output = stage_id == max(route)
        if stage_id in file_stages:
            return StageCall(
                stage_id, params | {"files": [file.meta for file in files]}, returns_output, [*files]
            )
        if stage_id < min(file_stages):
            # A stage before the file stages is a language model, which writes one prompt for all the images.
            return StageCall(stage_id, params | {"n": 1, "sampling": {}}, returns_output)
        return StageCall(stage_id, params, returns_output)

    return [call(stage_id) for stage_id in route]
