"""The Helm values for the sandbox: its images, and volumes with the host's engines and models."""

import os
from pathlib import Path

import yaml

from hack import paths
from hack.sandbox import images

STAGE_ENVIRONMENT = {
    # The nodes' network has no route to the internet.
    "HF_HUB_OFFLINE": "1",
    "VLLM_NO_USAGE_STATS": "1",
    "DO_NOT_TRACK": "1",
    # All the stages share a few cores.
    "OMP_NUM_THREADS": "1",
    "VLLM_CPU_OMP_THREADS_BIND": "nobind",
}


def write(path: Path) -> Path:
    values = {
        "images": {"omnistage": images.OMNISTAGE, "runtime": images.RUNTIME, "vllmOmni": images.VLLM_OMNI},
        "stagePodTemplate": {"spec": _stage_pod()},
    }
    path.write_text(yaml.safe_dump(values, sort_keys=False))
    return path


def _stage_pod() -> object:
    # Only Hugging Face's model cache is mounted. The folder above it may hold a token.
    shared = {
        "hub": (paths.hub_cache(), "/models/hub"),
        "engines": (paths.VENV, images.ENGINES),
        "vllm-omni": (paths.VLLM_OMNI, images.UPSTREAM),
    }
    blas = {name: value for name, value in os.environ.items() if name.startswith("OPENBLAS_")}
    stage = {
        "name": "stage",
        "env": [{"name": name, "value": value} for name, value in (STAGE_ENVIRONMENT | blas).items()],
        "volumeMounts": [
            {"name": name, "mountPath": target, "readOnly": True} for name, (_, target) in shared.items()
        ],
    }
    volumes = [
        {"name": name, "hostPath": {"path": str(source), "type": "Directory"}}
        for name, (source, _) in shared.items()
    ]
    return {"volumes": volumes, "containers": [stage]}
