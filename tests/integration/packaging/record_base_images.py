"""Rewrites base_images/, the packages that each of vLLM's images is expected to hold.

    python -m tests.integration.packaging.record_base_images VLLM VLLM_ASCEND

The arguments are the unpacked sdists of the two projects, and `uv` must be on PATH. No image is pulled: this
resolves what their Dockerfiles install, with their overrides, as of the day after each release. Builds that
are not on PyPI are left out, except that PyPI's PyTorch stands in for each vendor's.
"""

import datetime
import re
import subprocess
import sys
import tempfile
from pathlib import Path

FOLDER = Path(__file__).with_name("base_images")
_AUDIO = ["av", "scipy", "soundfile", "soxr", "mistral-common[audio]"]
_NOT_ON_PYPI = [
    "arctic-inference",
    "auto-round-lib",
    "flashinfer-cubin",
    "torch-npu",
    "triton",
    "triton-ascend",
    "triton-xpu",
    "vllm-xpu-kernels",
]
_CUDA_ONLY = ("cuda-", "nvidia-")


def main(vllm, ascend):
    dockerfile = (vllm / "docker" / "Dockerfile").read_text()
    nccl = re.search(r"ARG NCCL_VERSION=(\S+)", dockerfile)[1]
    version = re.search(r"^Version: (\S+)", (vllm / "PKG-INFO").read_text(), re.MULTILINE)[1]
    files = vllm / "requirements"

    server = ["accelerate", "modelscope<1.38", "timm", "runai-model-streamer[s3,gcs,azure]"]
    cuda = [f"vllm=={version}", *server, *_read(files / "kv_connectors.txt")]
    _record("cuda", vllm, cuda, overrides=[f"nvidia-nccl-cu13=={nccl}"])
    _record("rocm", vllm, _read(files / "rocm.txt"))
    _record("cpu", vllm, [*_read(files / "cpu.txt"), *_AUDIO])
    # This image installs the lock of vLLM's tests.
    lock = _read(files / "test" / "xpu.txt")
    _record("xpu", vllm, [*_read(files / "xpu.txt"), *lock], overrides=lock)
    # vllm-ascend is installed after vLLM, and triton-ascend last. The later pins win.
    plugin = _read(ascend / "requirements.txt")
    later = [line for line in plugin if line.startswith("fastapi")]
    later += ["starlette<0.51", "numpy==1.26.4"]
    _record("npu", ascend, [*_read(files / "common.txt"), *_AUDIO, *plugin], overrides=later)


def _read(file):
    """Return a file's requirements with those that it includes, and with no index or vendor's suffix."""
    requirements = []
    for written in file.read_text().splitlines():
        line = re.sub(r"#.*|\+(cpu|xpu)\b", "", written).strip()
        if line.startswith("-r"):
            requirements += _read(file.parent / line.split()[1])
        elif line and not line.startswith("-"):
            requirements.append(line)
    return requirements


def _record(platform, source, requirements, overrides=()):
    released = datetime.date.fromtimestamp((source / "PKG-INFO").stat().st_mtime)
    command = ["uv", "pip", "compile", "-", "--quiet", "--no-annotate", "--no-header"]
    command += ["--python-version=3.12", "--python-platform=x86_64-manylinux_2_39"]
    command += [f"--exclude-newer={released + datetime.timedelta(days=1)}"]
    with tempfile.TemporaryDirectory() as folder:
        for option, lines in {"overrides": overrides, "excludes": _NOT_ON_PYPI}.items():
            Path(folder, option).write_text("\n".join(lines))
            command.append(f"--{option}={folder}/{option}")
        pins = subprocess.check_output(command, input="\n".join(requirements), text=True).splitlines()
    kept = [pin for pin in pins if platform == "cuda" or not pin.startswith(_CUDA_ONLY)]
    header = f"# Written by record_base_images.py, for the release of {released}."
    (FOLDER / f"{platform}.txt").write_text("\n".join([header, *kept]) + "\n")


if __name__ == "__main__":
    main(*map(Path, sys.argv[1:]))
