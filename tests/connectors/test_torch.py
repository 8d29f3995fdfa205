import importlib

import pytest

from omnistage_runtime import tensors
from omnistage_runtime.chunks import Chunk

pytestmark = pytest.mark.models

TYPES = "bool uint8 int64 float16 bfloat16 float32 complex64 float8_e4m3fn float8_e5m2"


@pytest.mark.parametrize("rows", [1, 400], ids=["inline", "parcel"])
async def test_torch_tensors_cross_a_link_and_come_back_as_torch_tensors(tcp, rows):
    torch = importlib.import_module("torch")
    grid = torch.arange(24.0).reshape(4, 6)
    sent = {name: grid.to(getattr(torch, name)).T[::2] for name in TYPES.split()} | {
        "ballast": torch.rand(rows, 400, dtype=torch.bfloat16).T,
        "scalar": torch.tensor(2.5, dtype=torch.bfloat16),
        "one of a column": grid[:1, 2],
        "empty": torch.empty(0, 3),
        "tracked": torch.ones(3, requires_grad=True) * 2,
        "conjugate": torch.tensor([1 + 2j]).conj(),
    }
    (chunk,) = await tcp.carry(await tcp.dial(), [Chunk(tensors=sent)])
    for name, tensor in sent.items():
        back = tensors.to_torch(chunk.tensors[name])
        assert (back.dtype, back.shape, back.tolist()) == (tensor.dtype, tensor.shape, tensor.tolist()), name
        back.zero_()
    assert chunk.tensors["scalar"] == 2.5
