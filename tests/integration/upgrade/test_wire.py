"""A gateway asks the pods of older revisions about their videos, so the release's messages still hold."""

import msgspec
import pytest

from omnistage_api.contract import load
from omnistage_runtime.chunks import Mark
from omnistage_runtime.connectors import control_messages, frames, handshake, messages, negotiation
from omnistage_runtime.resuming import Way
from tests.integration.upgrade import release

WIRE = release.fixture("wire")
ID = messages.AttemptId("request", 2)
ROUTE = {1: messages.Address("192.0.2.1", 9001)}
MARK = Mark({"step": 3}, None, 4, 5)
TRACE = {"traceparent": "t"}
# What `record.link_messages` builds with the release's classes, by the tag on the wire.
MESSAGES = {
    "Announce": messages.Announce(ID, {"seed": 1}, [-1], ROUTE, True, TRACE, False, True, MARK, b"said"),
    "Accepted": messages.Accepted(ID, 1, Way.SEEK, "obstacle"),
    "Data": messages.Data(ID, 1, 7, "text", {"rate": 16000}, MARK, {0: 5}),
    "End": messages.End(ID, 1, 8, {"tokens": 9}),
    "Failed": messages.Failed(ID, "message", 429, "param", "code", 1.5, 0),
    "Released": messages.Released(ID, 1),
    "Abort": messages.Abort(ID),
    "Credit": messages.Credit(ID, 64),
    "Draining": messages.Draining(),
    "Inquiry": messages.GetStageInfo(),
    "Profile": messages.StageInfo({"rate": 22050}, ["alloy"], True, False),
    "MakeVideo": messages.CreateVideo(ID, {"id": "video_1"}, {"prompt": "p"}, ROUTE, [0], True, False, TRACE),
    "ListVideos": messages.ListVideos(ID, "video_0", 20, True),
    "AskVideo": messages.VideoAction(ID, "video_1", "thumbnail"),
    "Beat": control_messages.Heartbeat(),
    "Open": control_messages.PayloadStart(1, 2),
    "Drop": control_messages.PayloadAbort(1),
    "Piece": control_messages.PayloadPiece(1, 2),
    "Lend": control_messages.LendSegment(1, 2, 3),
    "Return": control_messages.ReturnSegment(3),
    "Retire": control_messages.RetireSegment(3),
    "Introduce": control_messages.StagingInfo(4, b"card"),
    "Staged": control_messages.SlotFilled(1, 2, 3),
    "Cleared": control_messages.SlotCleared(3),
}


@pytest.mark.parametrize("name", WIRE["frames"])
def test_the_release_s_frame_is_read_as_it_was_meant(name):
    header = memoryview(bytes.fromhex(WIRE["frames"][name]))[frames.PREFIX_BYTES :]
    assert frames.decode(header) == (MESSAGES[name], [], None)


@pytest.mark.parametrize("name", WIRE["frames"])
def test_a_frame_begins_with_the_fields_that_the_release_reads(name):
    encoded = bytes.fromhex(WIRE["frames"][name]), frames.encode(MESSAGES[name])
    released, today = (msgspec.msgpack.decode(each[frames.PREFIX_BYTES :])[0] for each in encoded)
    assert today[: len(released)] == released


def test_the_handshake_and_the_choice_of_a_connector_are_the_release_s(tmp_path):
    (token := tmp_path / "token").write_text("token\n")
    assert handshake.Membership("revision", token).proof("dialer", 1, bytes(range(32))).hex() == WIRE["proof"]
    assert (
        negotiation.encode(negotiation.ConnectRequest("tcp", {"a": 1})).hex() == WIRE["negotiation"]["Wish"]
    )
    assert (
        negotiation.encode(negotiation.ConnectReply("refusal", "door")).hex() == WIRE["negotiation"]["Answer"]
    )


@pytest.mark.parametrize(
    ("name", "model"), [("gatewayLoad", load.GatewayLoad), ("stageLoad", load.StageLoad)]
)
def test_the_load_that_the_release_s_pods_report_is_read_whole(name, model):
    assert model.model_validate(WIRE[name]).model_dump().items() >= WIRE[name].items()
