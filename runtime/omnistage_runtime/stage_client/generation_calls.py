"""What each stage gets of a request for an image or a video."""

from collections.abc import Collection, Sequence

from omnistage_api import Json
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.stage_client.attempts import StageCall


def build(
    route: Collection[int], takers: Collection[int], params: Json, files: Sequence[Chunk]
) -> list[StageCall]:
    """`takers` get the files, and their probes in `params`, so that they can refuse them on admission."""

    def leg(stage_id: int) -> StageCall:
        emit = stage_id == max(route)
        if stage_id in takers:
            return StageCall(stage_id, params | {"files": [file.meta for file in files]}, emit, [*files])
        if stage_id < min(takers):
            # A language model, which writes one prompt for all the images.
            return StageCall(stage_id, params | {"n": 1, "sampling": {}}, emit)
        return StageCall(stage_id, params, emit)

    return [*map(leg, route)]
