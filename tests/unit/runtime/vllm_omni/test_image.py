"""The check of an image's versions. The official Ascend images have builds with no version tag."""

import pytest

from omnistage_api import wiring
from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.vllm_omni import image
from tests.support.vllm_omni import fake_cells


@pytest.mark.parametrize(("omni", "vllm"), [("0.30.2", "0.30.0+cu129"), ("0.32.0rc1", "0.32.1.dev3")])
def test_supported_versions_pass(tmp_path, monkeypatch, omni, vllm):
    monkeypatch.syspath_prepend(fake_cells.install(tmp_path, omni, vllm))
    assert image.check() == f"vLLM-Omni {omni} on vLLM {vllm}"


@pytest.mark.parametrize(
    ("omni", "vllm", "words"),
    [
        ("0.28.0", "0.28.0", "vLLM-Omni 0.28.0 is not supported. Use vLLM-Omni 0.30 or 0.32"),
        ("0.31.0", "0.31.0", "0.31.0 is not supported"),
        ("0.32.0", "0.30.0", "vLLM-Omni 0.32.0 is installed with vLLM 0.30.0."),
    ],
)
def test_other_versions_are_the_wrong_image(tmp_path, monkeypatch, omni, vllm, words):
    monkeypatch.syspath_prepend(fake_cells.install(tmp_path, omni, vllm))
    with pytest.raises(StageExitError, match=words) as raised:
        image.check()
    assert raised.value.status == wiring.EXIT_WRONG_IMAGE


@pytest.mark.parametrize(
    ("omni", "vllm", "release"),
    [
        ("0.1.dev1+g08e9267ed.npu", "0.30.0+empty", "0.30"),
        ("0.1.dev1873", "0.32.0", "0.32"),
        ("0.0.0", "0.30.0", "0.30"),
        ("0.30.0", "0.1.dev1+g1234567.empty", "0.30"),
    ],
)
def test_a_development_build_has_the_release_of_the_other_package(tmp_path, monkeypatch, omni, vllm, release):
    monkeypatch.syspath_prepend(fake_cells.install(tmp_path, omni, vllm))
    assert (image.check(), image.release()) == (f"vLLM-Omni {omni} on vLLM {vllm}", release)


@pytest.mark.parametrize("vllm", ["0.28.0", "0.1.dev1"])
def test_a_development_build_on_another_vllm_is_the_wrong_image(tmp_path, monkeypatch, vllm):
    monkeypatch.syspath_prepend(fake_cells.install(tmp_path, "0.1.dev1", vllm))
    with pytest.raises(StageExitError, match=f"0.1.dev1 is installed with vLLM {vllm}. Use vLLM-Omni 0.30"):
        image.check()
