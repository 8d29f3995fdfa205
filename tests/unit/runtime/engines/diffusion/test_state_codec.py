"""The state that passes between two parts, as a link's encoding leaves it."""

import dataclasses
import types

import msgspec
import numpy as np
import pytest

from omnistage_runtime.chunks import Chunk
from tests.support.diffusion import diffusion_stages

pytestmark = pytest.mark.models


@dataclasses.dataclass(frozen=True)
class Reference:
    kind: str


def crossed(states, records=(Reference,)):
    import torch

    from omnistage_runtime.engines.diffusion import state_codec

    sent = state_codec.pack(states, torch.bfloat16, {})
    chunk = Chunk(tensors=sent.tensors, meta=msgspec.msgpack.decode(msgspec.msgpack.encode(sent.meta)))
    family = types.SimpleNamespace(state_dataclasses=records, cpu_state_keys=())
    return state_codec.unpack(chunk, family, "cpu", torch.float16), len(sent.tensors)


def test_every_kind_of_value_arrives_as_it_left():
    import torch

    plain = {
        "nested": [(1, 2.5), {3: None}, ["tensor", "0"]],
        "record": Reference("video"),
        "long": torch.int64,
    }
    generator, shared = torch.Generator().manual_seed(1), torch.arange(3, dtype=torch.bfloat16)
    torch.randn(5, generator=generator)
    first = plain | {
        "generator": generator,
        "embeds": shared,
        "image": diffusion_stages.photo(),
        "sigmas": np.ones(2),
    }
    (one, two), sent = crossed([first, {"embeds": shared, "latents": torch.ones(1), "dtype": torch.bfloat16}])
    assert {name: one[name] for name in plain} == plain
    assert torch.randn(5, generator=one["generator"]).equal(torch.randn(5, generator=generator))
    assert (one["image"].tobytes(), one["sigmas"].tolist()) == (diffusion_stages.photo().tobytes(), [1, 1])
    assert (sent, two["embeds"].tolist()) == (5, [0, 1, 2])
    # Only what was in the sender's dtype takes the receiver's.
    assert (two["embeds"].dtype, two["dtype"], two["latents"].dtype) == (
        torch.float16,
        torch.float16,
        torch.float32,
    )


def test_no_other_object_is_sent_or_built():
    with pytest.raises(TypeError, match="hook holds a function"):
        crossed([{"hook": [lambda: None]}])
    with pytest.raises(KeyError, match="Reference"):
        crossed([{"record": Reference("video")}], records=())
