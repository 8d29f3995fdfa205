"""A gateway asks the pods of older revisions about their videos, so the release's messages still hold."""

import msgspec
import pytest

from omnistage_api import load
from omnistage_runtime.connectors import calls, frames, handshake
from tests.upgrade import record, release

WIRE = release.fixture("wire")
MESSAGES = {type(message).__name__: message for message in record.link_messages()}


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
    assert calls.encode(calls.Wish("tcp", {"a": 1})).hex() == WIRE["negotiation"]["Wish"]
    assert calls.encode(calls.Answer("refusal", "door")).hex() == WIRE["negotiation"]["Answer"]


@pytest.mark.parametrize(
    ("name", "model"), [("gatewayLoad", load.GatewayLoad), ("stageLoad", load.StageLoad)]
)
def test_the_load_that_the_release_s_pods_report_is_read_whole(name, model):
    assert model.model_validate(WIRE[name]).model_dump().items() >= WIRE[name].items()
