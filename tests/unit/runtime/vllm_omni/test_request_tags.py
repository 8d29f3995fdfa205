"""The request id and trace context inside an engine's request id."""

import re

from omnistage_runtime.vllm_omni.request_tags import RequestTag

TRACEPARENT = f"00-{'a' * 32}-{'b' * 16}-01"


def test_a_tag_outlives_upstream_s_suffixes_and_makes_any_id_fit_for_a_file_name():
    tag = RequestTag.from_headers({"x-request-id": "r-1", "traceparent": TRACEPARENT})
    tagged = tag.append_to("chatcmpl-+x++~../" + "é/" * 300 + "-1a2b3c4d")
    assert RequestTag.from_engine_request_id(f"{tagged}__cfg_text") == tag == ("r-1", TRACEPARENT)
    assert "1a2b3c4d" in tagged
    assert re.fullmatch(r"[\w+-]{1,200}", tagged, re.ASCII), "Yuanrong's store would refuse it as a key"
    assert (
        RequestTag.from_headers({"x-request-id": "a\nb", "traceparent": "00-x"})
        == RequestTag.from_engine_request_id("duplex-7")
        == ("", "")
    )


def test_a_client_s_id_neither_hides_the_gateway_s_nor_passes_for_a_warm_up():
    tag = RequestTag.from_headers({"x-request-id": "mine", "x-omnistage-request-id": "ours"})
    assert tag.request_id == "ours"
    assert not any(
        tag.append_to("chatcmpl-_warmup_" + "a" * size).startswith("_warmup_") for size in range(80)
    )
