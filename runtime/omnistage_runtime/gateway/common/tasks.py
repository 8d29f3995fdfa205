"""The tasks that a pipeline supports, under the names that `omnistage generate --task` uses."""

from omnistage_api import wiring
from omnistage_api.contract import routes


def offered(graph: wiring.Graph, edits: bool = True) -> list[str]:
    """Return the names of the pipeline's tasks. `edits` says whether its image stages can edit images."""
    support = _native_support(graph, edits) if graph.runtime == "native" else _cell_support(graph)
    return [task for task, is_supported in support.items() if is_supported]


def _native_support(graph: wiring.Graph, edits: bool) -> dict[str, object]:
    found = routes.find(graph.stages)
    return {
        "chat": found.chat,
        "spoken-chat": found.chat_speaking,
        "speech": found.speech,
        "transcription": found.transcription,
        "image": found.images,
        "edit": found.images and edits,
        "video": found.videos,
    }


def _cell_support(graph: wiring.Graph) -> dict[str, object]:
    """Infer the tasks from the stages' output types. That is all that vLLM-Omni's topologies say.

    A cell may therefore support more tasks than these.
    """
    output_types = {stage.final_output_type for stage in graph.stages}
    return {
        "chat": "text" in output_types,
        "spoken-chat": {"text", "audio"} <= output_types,
        "speech": output_types - {None} == {"audio"},
        "image": "image" in output_types,
        "video": "video" in output_types,
    }
