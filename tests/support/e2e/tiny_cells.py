"""vLLM-Omni pipelines whose pods load a tiny checkpoint, and a client for them."""

import base64
import contextlib

from hack.demo import conversation
from omnistage_api import loader
from omnistage_api.resolved import resolve
from tests.support.vllm_omni import servers, upstream


def tiny_cell(model, pipeline, layout, /, platform="cuda", **more):
    """The pods get the checkpoint, and the plugin that lets vLLM-Omni compute on a CPU."""
    spec = servers.manifest(model)["spec"]
    shared = {"model": spec["model"], "cpu": str(upstream.PLUGIN)}
    volumes = [{"name": each, "hostPath": {"path": path}} for each, path in shared.items()]
    stage = {
        "name": "stage",
        "env": [
            {"name": "PYTHONPATH", "value": "/cpu"},
            # vLLM's CPU build compiles its sampler for a request with no seed, and these images have no g++.
            {"name": "TORCHDYNAMO_DISABLE", "value": "1"},
        ],
        "volumeMounts": [{"name": each, "mountPath": f"/{each}", "readOnly": True} for each in shared],
    }
    names = [each.model_stage for each in resolve(loader.parse(servers.manifest(model)).spec).stages]
    spec |= {
        # The catalogue's sizes are the real models', whose requests would fit on no node here.
        "stages": [{"name": each, "weightsSize": "100M"} for each in names],
        "model": "/model",
        "servedModelName": "tiny",
        "placement": {"layout": layout, "strategy": "Spread", "accelerators": [{"platform": platform}]},
        "podTemplate": {"spec": {"volumes": volumes, "containers": [stage]}},
    }
    return servers.manifest(model) | {"metadata": {"name": pipeline}, "spec": spec | more}


@contextlib.contextmanager
def connected(space, pipeline):
    with (
        space.cluster.forward(space.name, pipeline, 8000) as url,
        conversation.connect(f"{url}/v1") as client,
    ):
        yield client.with_options(max_retries=0, timeout=600)


def wait_until_serving(space, pipeline, cells=1):
    """Wait until the gateway knows of every cell."""
    space.patience = 900
    space.condition("Progressing", "Complete", pipeline)
    with connected(space, pipeline) as client:
        health = str(client.base_url.join("/health"))
        space.until(lambda: client._client.get(health).json()["cells"] == cells)


def generate_image(client, prompt):
    images = client.images.generate(model="tiny", prompt=prompt, size="32x32", extra_body={"seed": 1})
    return base64.b64decode(images.data[0].b64_json)
