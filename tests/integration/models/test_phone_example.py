"""examples/phone: a user's own processor and engine, around a real voice."""

import base64

import numpy as np
import pytest
import yaml

from omnistage_api import loader
from omnistage_api.resolved import resolve
from omnistage_api.validation import spec_warnings
from tests.support.api.manifests import ROOT
from tests.support.runtime import payloads

EXAMPLE = ROOT / "examples/phone"


def test_it_loads_with_no_warning():
    (pipeline,) = loader.load((EXAMPLE / "phone.yaml").read_bytes())
    assert spec_warnings.warnings(resolve(pipeline.spec)) == []


@pytest.mark.models
async def test_it_pronounces_and_filters_alike_in_both_modes(serve, monkeypatch):
    monkeypatch.syspath_prepend(EXAMPLE)

    async def hear(text, async_chunk):
        manifest = yaml.safe_load((EXAMPLE / "phone.yaml").read_text())
        spec = manifest["spec"]
        spec["topology"]["stages"][0]["engine"] = "tests.doubles.engines.Echo"
        spec["deploy"]["async_chunk"] = async_chunk
        spec["deploy"]["stages"][1]["default_sampling_params"] = {"noise_scale": 0, "noise_w_scale": 0}
        reply = await (await serve(manifest)).client.chat.completions.create(
            model="phone",
            messages=payloads.user_messages(text),
            modalities=["text", "audio"],
            audio={"format": "wav"},
        )
        assert reply.choices[0].message.content == text
        return payloads.samples(base64.b64decode(reply.choices[0].message.audio.data))[1]

    sound = await hear("We use k8s. It works.", async_chunk=True)
    np.testing.assert_allclose(
        sound, await hear("We use Kubernetes. It works.", async_chunk=False), atol=2e-4
    )
    power, hertz = np.abs(np.fft.rfft(sound)) ** 2, np.fft.rfftfreq(len(sound), 1 / 24_000)
    assert power[hertz > 4000].sum() < power.sum() / 10_000
