"""Copying blocks in every layout that vLLM has, on caches that vLLM's own code lays out in host memory."""

import io
from types import SimpleNamespace as Stub

import pytest

pytestmark = pytest.mark.slow

BLOCKS, TOKENS, LAYERS = 6, 32, ["first", "second"]
ORDERS = ["LBHNC", "LBNHC", "LHBNC", "BLHNC", "BLNHC", "BHLNC"]


def paged(order, kernel_block=None, dtype="bfloat16", kind="FullAttentionSpec", **more):
    """A worker's `Blocks` over random bytes, and each layer's bytes by block."""
    import torch
    from vllm.v1 import kv_cache_interface as vllm
    from vllm.v1.kv_cache_layout import KVCacheLayout

    from omnistage_runtime.engines.vllm.kv_transfer import blocks

    dtype, layout = getattr(torch, dtype), KVCacheLayout[order]
    spec = getattr(vllm, kind)(block_size=TOKENS, num_kv_heads=2, head_size=8, dtype=dtype, **more)
    raw = torch.randint(-128, 127, (len(LAYERS) * BLOCKS * spec.page_size_bytes,), dtype=torch.int8)
    layer_stride, block_stride, *_ = vllm.compute_layout_strides(spec, BLOCKS, len(LAYERS), layout)
    place = Stub(layers=LAYERS, offset=0, layer_stride=layer_stride, block_stride=block_stride)
    views = vllm.create_kv_cache_views(raw, spec, BLOCKS, layout, place, kernel_block)
    attention = Stub(get_attn_backend=lambda: Stub(get_name=lambda: "FLASH_ATTN"))
    config = Stub(
        model_config=Stub(dtype=torch.bfloat16, quantization=None),
        cache_config=Stub(cache_dtype="auto", kv_cache_layout=order, block_size=TOKENS),
        compilation_config=Stub(static_forward_context=dict.fromkeys(LAYERS, attention)),
    )
    groups = Stub(num_blocks=BLOCKS, kv_cache_groups=[Stub(kv_cache_spec=spec)])

    def contents():
        return torch.stack([view.view(torch.uint8).reshape(BLOCKS, -1) for view in views])

    return blocks.PagedKvCache(dict(zip(LAYERS, views, strict=True)), config, groups), contents


KINDS = [*((order,) for order in ORDERS), ("LBNHC", 16), ("LBHNC", None, "float8_e4m3fn")]


@pytest.mark.parametrize("kind", KINDS, ids=str)
def test_blocks_land_where_they_are_told_and_nowhere_else(kind):
    (sender, sent), (receiver, received) = paged(*kind), paged(*kind)
    expected = received()
    expected[:, [5, 2]] = sent()[:, [1, 3]]
    sender.save([4, 1, 3], file := io.BytesIO())
    assert file.tell() == 3 * sender.layout["block_bytes"]
    file.seek(0)
    receiver.load([5, 2], 1, file)
    assert received().equal(expected)
    assert sender.layout == receiver.layout


def test_the_handshake_tells_all_of_these_apart():
    assert len({str(paged(*kind)[0].layout) for kind in KINDS}) == len(KINDS)


def test_a_cache_that_forgets_early_tokens_is_rejected():
    from omnistage_runtime.engines.vllm.kv_transfer import blocks

    with pytest.raises(blocks.UnsupportedCacheError, match="sliding window"):
        paged("LBHNC", kind="SlidingWindowSpec", sliding_window=TOKENS)
