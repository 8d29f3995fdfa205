"""Downloads the voice pipeline's models into the Hugging Face cache, where they load by name offline."""

from hack import paths
from hack.install.console import print_step, run
from hack.stamps import Stamp

_TRANSFORMER = ["*.safetensors", "*.json", "*.txt", "*.model", "*.jinja"]
_VOICE = "en/en_US/ljspeech/medium"
MODELS = {
    "openai/whisper-tiny": _TRANSFORMER,
    "HuggingFaceTB/SmolLM2-135M-Instruct": _TRANSFORMER,
    "rhasspy/piper-voices": [f"{_VOICE}/*.onnx", f"{_VOICE}/*.onnx.json"],
}


def install() -> None:
    cache = paths.hub_cache()
    stamp = Stamp(paths.BUILD / "models.stamp", repr(MODELS), str(cache))
    folders = [cache / f"models--{name.replace('/', '--')}" for name in MODELS]
    if stamp.is_current() and all(folder.exists() for folder in folders):
        return
    print_step(f"Downloading into {cache} (500 MB): {', '.join(MODELS)}")
    run(paths.PYTHON, "-m", __name__)
    stamp.write()


def _fetch() -> None:
    from huggingface_hub import snapshot_download

    for name, patterns in MODELS.items():
        snapshot_download(name, allow_patterns=patterns)


if __name__ == "__main__":
    _fetch()
