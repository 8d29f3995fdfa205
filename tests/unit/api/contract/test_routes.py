"""Which stages each kind of request runs."""

import pytest

from omnistage_api.contract import routes
from omnistage_api.v1alpha1.topology import TopologyStage

HEAR, THINK, SPEAK = ("audio", "text"), ("messages", "text"), ("text", "audio")


def found(graph):
    stages = [
        TopologyStage(
            stage_id=index,
            model_stage=f"s{index}",
            execution_type="llm_ar",
            input_type=takes,
            input_sources=sources,
            final_output_type=gives,
        )
        for index, (takes, gives, sources) in enumerate(graph)
    ]
    return {name: list(ids) for name, ids in routes.find(stages)._asdict().items() if ids}


@pytest.mark.parametrize(
    ("chain", "expected"),
    [
        ([THINK], {"chat": [0]}),
        ([HEAR], {"transcription": [0]}),
        ([("text", None), ("codes", "audio")], {"speech": [0, 1]}),
        ([THINK, SPEAK], {"chat": [0], "speech": [1], "chat_speaking": [1]}),
        ([HEAR, SPEAK], {"transcription": [0], "speech": [1]}),
        (
            [HEAR, THINK, ("text", None), ("codes", "audio")],
            {
                "transcription": [0],
                "speech": [2, 3],
                "chat": [1],
                "chat_listening": [0],
                "chat_speaking": [2, 3],
            },
        ),
        ([("audio", None), THINK], {"chat": [1], "chat_listening": [0]}),
        ([("messages", None), THINK], {"chat": [0, 1]}),
        ([THINK, SPEAK, HEAR], {"chat": [0], "speech": [1], "chat_speaking": [1], "transcription": [2]}),
        ([("codes", "audio")], {}),
    ],
    ids=[
        "chat",
        "transcription",
        "speech",
        "spoken answers",
        "no thinker",
        "voice",
        "a private transcript",
        "a private draft",
        "a listener after the thinker",
        "no entry",
    ],
)
def test_routes_follow_from_what_stages_take_and_give(chain, expected):
    assert found([(*stage, [index - 1] if index else []) for index, stage in enumerate(chain)]) == expected


@pytest.mark.parametrize(
    ("graph", "expected"),
    [
        (
            [("messages", None, []), ("text", "text", [0]), ("text", "audio", [0])],
            {"chat": [0, 1], "chat_speaking": [2], "speech": [2]},
        ),
        (
            [(*THINK, []), ("text", None, [0]), ("text", None, [0]), ("codes", "audio", [1, 2])],
            {"chat": [0], "chat_speaking": [1, 2, 3], "speech": [1, 2, 3]},
        ),
        (
            [(*HEAR, []), ("messages", None, [0]), ("messages", None, [0]), ("text", "text", [1, 2])],
            {"transcription": [0], "chat": [1, 2, 3], "chat_listening": [0]},
        ),
        (
            [(*HEAR, []), ("messages", None, [0]), ("messages", None, []), ("text", "text", [1, 2])],
            {"transcription": [0], "chat": [1, 2, 3]},
        ),
    ],
    ids=["a branch for each output", "two voices mixed", "two readers of a transcript", "one deaf reader"],
)
def test_a_route_runs_only_the_branches_that_lead_to_its_output(graph, expected):
    assert found(graph) == expected
