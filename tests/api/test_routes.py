"""Which stages each kind of request runs."""

import pytest

from omnistage_api import routes
from omnistage_api.topology import TopologyStage

HEAR, THINK, SPEAK = ("audio", "text"), ("messages", "text"), ("text", "audio")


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
    stages = [
        TopologyStage(
            stage_id=index,
            model_stage=f"s{index}",
            execution_type="llm_ar",
            input_type=takes,
            final_output_type=gives,
        )
        for index, (takes, gives) in enumerate(chain)
    ]
    assert {name: list(ids) for name, ids in routes.find(stages)._asdict().items() if ids} == expected
