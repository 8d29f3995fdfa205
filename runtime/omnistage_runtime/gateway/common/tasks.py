"""What a pipeline can be asked to do, in the words of `omnistage generate --task`."""

from omnistage_api import wiring
from omnistage_api.contract import routes


def offered(graph: wiring.Graph, edits: bool = True) -> list[str]:
    able = _native(graph, edits) if graph.runtime == "native" else _upstream(graph)
    return [task for task, can in able.items() if can]


def _native(graph: wiring.Graph, edits: bool) -> dict[str, object]:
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


def _upstream(graph: wiring.Graph) -> dict[str, object]:
    """vLLM-Omni's topologies say only what a stage gives, so a cell may well do more than this."""
    gives = {stage.final_output_type for stage in graph.stages}
    return {
        "chat": "text" in gives,
        "spoken-chat": {"text", "audio"} <= gives,
        "speech": gives - {None} == {"audio"},
        "image": "image" in gives,
        "video": "video" in gives,
    }
