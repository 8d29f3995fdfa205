"""deploy/image.yaml on tiny random weights: three pods give the pixels of diffusers in one process."""

import pytest

from tests.support.diffusion import diffusion_stages
from tests.support.e2e import tiny_cells

pytestmark = pytest.mark.nodes


def manifest():
    """No device is behind the sandbox's accelerators, so the stages ask for none."""
    whole = diffusion_stages.shipped("image")
    spec = whole["spec"]
    del spec["stages"]
    volume = {"name": "model", "hostPath": {"path": spec["model"]}}
    stage = {"name": "stage", "volumeMounts": [{"name": "model", "mountPath": "/model", "readOnly": True}]}
    spec |= {
        "model": "/model",
        "placement": {"strategy": "Spread"},
        "podTemplate": {"spec": {"volumes": [volume], "containers": [stage]}},
        "stageOverrides": {str(stage_id): {"devices": "cpu", "num_threads": 1} for stage_id in range(3)},
    }
    return whole


def in_one_process():
    """On one thread, like the stages: the number of threads changes the order of sums."""
    import torch

    threads = torch.get_num_threads()
    torch.set_num_threads(1)
    try:
        return diffusion_stages.plain("klein", num_inference_steps=4)
    finally:
        torch.set_num_threads(threads)


def test_three_pods_give_the_pixels_of_one_process(space):
    space.apply(manifest())
    expected = in_one_process()
    space.patience = 900
    space.condition("Ready", "Serving", "image")
    assert space.by_stage("image").keys() == {*diffusion_stages.SPLIT}

    with tiny_cells.connected(space, "image") as client:
        seed = {"seed": diffusion_stages.ASKED["seed"]}
        answer = client.images.generate(
            model="image", prompt=diffusion_stages.ASKED["prompt"], size="96x64", extra_body=seed
        )
    assert diffusion_stages.distance(diffusion_stages.pixels(answer.data[0]), expected) == 0
