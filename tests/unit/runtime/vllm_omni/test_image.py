"""Images whose packages were built from a checkout with no tags, as the official Ascend ones are."""

import pytest

from omnistage_runtime.process.children import StageExitError
from omnistage_runtime.vllm_omni import image
from tests.support.vllm_omni import fake_cells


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
