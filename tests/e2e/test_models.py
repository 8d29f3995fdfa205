"""Tiny Qwen3-Omni, HunyuanImage-3 and MiniMax-H3, with each stage on a node of its own.

tests/integration/vllm_omni compares their outputs with those of one plain server.
"""

import io
from types import SimpleNamespace

import av
import pytest

from tests.support.e2e.tiny_cells import connected, tiny_cell, wait_until_serving
from tests.support.kube import name
from tests.support.vllm_omni import hunyuan_requests, minimax_requests, qwen3_omni_requests

pytestmark = [pytest.mark.nodes, pytest.mark.slow]


@pytest.fixture
def cell(space, request):
    model, stages = request.param
    space.apply(tiny_cell(model, "demo", "PerStage", platform="cpu", gateway={"replicas": 2}))
    wait_until_serving(space, "demo")
    pods = space.pods()
    assert len({pod["spec"]["nodeName"] for pod in pods}) == stages

    def logs():
        return [space.kubectl("logs", name(pod), "--container=stage") for pod in pods]

    with connected(space, "demo") as client:
        yield SimpleNamespace(client=client, model="tiny", logs=logs)


@pytest.mark.parametrize("cell", [("qwen3_omni", 3)], indirect=True)
def test_qwen3_omni_streams_speech_through_a_middle_stage(cell):
    answer = qwen3_omni_requests.ask(
        cell, qwen3_omni_requests.picture("red"), qwen3_omni_requests.words("What is this?")
    )
    assert (len(answer.text), answer.frames) == (12, [4, 10, 10])
    assert answer.samples.std() > 1000


@pytest.mark.parametrize("cell", [("hunyuan_image3", 2)], indirect=True)
def test_hunyuan_image3_reuses_the_kv_cache_from_another_node(cell):
    assert hunyuan_requests.generate(cell, "a red fox", hunyuan_requests.THINK).shape == (64, 64, 3)
    assert hunyuan_requests.reused(cell) == [hunyuan_requests.THOUGHT]


@pytest.mark.filterwarnings("ignore:The Sora API:DeprecationWarning")
@pytest.mark.parametrize("cell", [("minimax_h3", 2)], indirect=True)
def test_minimax_h3_makes_a_video_from_an_upload_through_any_gateway(cell, space):
    # A new connection each time, so that the Service chooses a gateway anew.
    videos = cell.client.with_options(default_headers={"Connection": "close"}).videos
    job = videos.create(
        **minimax_requests.VIDEO | {"model": "tiny", "input_reference": minimax_requests.picture("red")}
    )
    space.until(lambda: videos.retrieve(job.id).status == "completed")
    with av.open(io.BytesIO(videos.download_content(job.id).content)) as video:
        assert len(video.streams.audio) == 1
        assert sum(1 for _ in video.decode(video=0)) == minimax_requests.FRAMES
