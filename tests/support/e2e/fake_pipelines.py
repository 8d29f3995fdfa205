"""Native pipelines whose pods run the engines of tests/doubles, and a client for them."""

import contextlib

from hack import paths
from hack.demo import conversation
from tests.support.objects import pipeline


def fake_pipeline(name="demo", *, secret=None, **options):
    """A pipeline whose pods find tests.doubles, and nothing else of the checkout."""
    volumes = [{"name": "tests", "hostPath": {"path": str(paths.ROOT / "tests")}}]
    mounts = [{"name": "tests", "mountPath": "/doubles/tests", "readOnly": True}]
    if secret:
        volumes.append({"name": "secret", "secret": {"secretName": secret}})
        mounts.append({"name": "secret", "mountPath": "/secret"})
    stage = {"name": "stage", "env": [{"name": "PYTHONPATH", "value": "/doubles"}], "volumeMounts": mounts}
    template = {"spec": {"volumes": volumes, "containers": [stage]}}
    return pipeline(name, podTemplate=template, servedModelName="demo", **options)


SPEAKING = {"modalities": ["text", "audio"], "audio": {"voice": "alloy", "format": "pcm16"}}


@contextlib.contextmanager
def connected(space):
    with space.cluster.forward(space.name, "demo", 8000) as url, conversation.connect(f"{url}/v1") as client:
        yield client


def stream(client, text):
    messages = [{"role": "user", "content": text}]
    # A new connection each time, so that the Service chooses a gateway anew.
    closing = {"Connection": "close"}
    return client.chat.completions.create(
        model="demo", messages=messages, stream=True, extra_headers=closing, **SPEAKING
    )


def text_of(chunks):
    return "".join(chunk.choices[0].delta.content or "" for chunk in chunks)
