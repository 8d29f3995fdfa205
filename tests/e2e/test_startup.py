"""Pods that a real kubelet cannot start: its events reach the pipeline's status."""

import pytest

from tests.support.e2e.fake_pipelines import fake_pipeline

pytestmark = pytest.mark.nodes


def test_a_missing_runtime_handler_and_a_missing_volume_are_named(space, subtests):
    runtime_class = {"apiVersion": "node.k8s.io/v1", "kind": "RuntimeClass", "handler": "absent"}
    space.apply(runtime_class | {"metadata": {"name": space.name}})
    volume = {"name": "absent", "hostPath": {"path": "/absent", "type": "Directory"}}
    mount = {"name": "absent", "mountPath": "/absent"}
    causes = {
        "SandboxFailed": f"Configure the handler of the RuntimeClass {space.name}",
        "VolumeFailed": "/absent is not a directory",
    }
    cases = {}
    for container in ("stage", "gateway"):
        templates = {
            "SandboxFailed": {"runtimeClassName": space.name},
            "VolumeFailed": {
                "volumes": [volume],
                "containers": [{"name": container, "volumeMounts": [mount]}],
            },
        }
        for reason, spec in templates.items():
            name = f"{container}-{reason.lower()}"
            manifest = fake_pipeline(name, count=1, on=["cpu"])
            template = {"podTemplate": {"spec": spec}}
            manifest["spec"] |= template if container == "stage" else {"gateway": template}
            space.apply(manifest)
            cases[name] = reason
    for name, reason in cases.items():
        with subtests.test(name):
            space.condition("Ready", reason, name, causes[reason])
