"""Creates a kind cluster with Omnistage's images on it. This needs Docker."""

import contextlib
import json
import os
import shutil
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hack import paths, sandbox
from hack.install.console import print_step, run
from hack.sandbox import images, values

_NAME = "omnistage-demo"
_RUNTIME = images.RUNTIME["cpu"]
_BASE = os.environ.get("BASE", "vllm/vllm-openai-cpu:v0.30.0")


@contextlib.contextmanager
def cluster() -> Iterator[tuple[sandbox.Cluster, Path]]:
    """Yield a client, and Helm values under which every platform runs the CPU's image."""
    missing = [name for name in ("docker", "kind") if not shutil.which(name)]
    if missing:
        raise sandbox.SandboxError(f"CLUSTER=kind needs {' and '.join(missing)} on PATH.")
    print_step(f"Building the images, with {_BASE} as the stages' base image")
    run("docker", "build", "-f", "deploy/docker/omnistage.Dockerfile", "-t", images.OMNISTAGE, ".")
    run(
        "docker",
        "build",
        "-f",
        "deploy/docker/runtime.Dockerfile",
        f"--build-arg=BASE={_BASE}",
        "-t",
        _RUNTIME,
        ".",
    )
    with tempfile.TemporaryDirectory() as folder:
        client = sandbox.Cluster(Path(folder, "kubeconfig"))
        name_flag = f"--name={_NAME}"
        cluster_flags = name_flag, f"--kubeconfig={client.kubeconfig}"
        run(
            "kind",
            "create",
            "cluster",
            *cluster_flags,
            f"--config={paths.ROOT}/deploy/kind/cluster.yaml",
            "--wait=5m",
        )
        try:
            run("kind", "load", "docker-image", name_flag, images.OMNISTAGE, _RUNTIME)
            client.kubectl("wait", "nodes", "--all", "--for=condition=Ready", "--timeout=5m")
            workers = client.kubectl(
                "get", "nodes", "-l", "!node-role.kubernetes.io/control-plane", "-o", "name"
            )
            for worker, simulated in zip(workers.stdout.split(), sandbox.NODES, strict=True):
                sandbox.simulate(client, worker.removeprefix("node/"), simulated)
            yield client, _write_values(Path(folder, "values.json"))
        finally:
            run("kind", "delete", "cluster", *cluster_flags)


def _write_values(path: Path) -> Path:
    # These pods download their models.
    env = [{"name": k, "value": v} for k, v in values.STAGE_ENVIRONMENT.items() if k != "HF_HUB_OFFLINE"]
    image_names = {"omnistage": images.OMNISTAGE, "runtime": dict.fromkeys(images.RUNTIME, _RUNTIME)}
    template = {"spec": {"containers": [{"name": "stage", "env": env}]}}
    path.write_text(json.dumps({"images": image_names, "stagePodTemplate": template}))
    return path
