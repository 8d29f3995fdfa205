"""Puts the engines of tests/doubles into pods. They start in a second."""

from hack import paths
from tests.support.objects import pipeline


def doubles(name="demo", *, secret=None, **options):
    """A pipeline whose pods find tests.doubles, and nothing else of the checkout."""
    volumes = [{"name": "tests", "hostPath": {"path": str(paths.ROOT / "tests")}}]
    mounts = [{"name": "tests", "mountPath": "/doubles/tests", "readOnly": True}]
    if secret:
        volumes.append({"name": "secret", "secret": {"secretName": secret}})
        mounts.append({"name": "secret", "mountPath": "/secret"})
    stage = {"name": "stage", "env": [{"name": "PYTHONPATH", "value": "/doubles"}], "volumeMounts": mounts}
    template = {"spec": {"volumes": volumes, "containers": [stage]}}
    return pipeline(name, podTemplate=template, servedModelName="demo", **options)
