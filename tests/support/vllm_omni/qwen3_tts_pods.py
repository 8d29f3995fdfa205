"""Constants for tests that run tiny Qwen3-TTS under a pod's launcher."""

from tests.support.vllm_omni import upstream

START_SECONDS = 900
SPEECH_BYTES = 40 * 1920 * 2
ENV = {"PYTHONPATH": upstream.environment()["PYTHONPATH"]}
