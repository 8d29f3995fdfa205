"""Paged attention in plain torch, which keeps its cache the way FlashAttention does on a GPU.

vLLM's CPU kernel will not do for HunyuanImage-3. It packs keys in an order that depends on the
processor, under the same shape as a GPU's cache, so upstream would send the DiT scrambled values
without an error. And it is only causal, while the tokens of an input image must all see each other.
"""

import torch
from torch.nn.functional import scaled_dot_product_attention
from vllm.v1.attention.backend import AttentionMetadataBuilder
from vllm.v1.attention.backends.cpu_attn import CPUAttentionBackend, CPUAttentionBackendImpl


def visibility(new, total, images):
    """Which of `total` tokens each of the last `new` sees: those up to itself, and all of its image."""
    keys = torch.arange(total)
    queries = keys[total - new :, None]
    visible = keys <= queries
    for first, last in images:
        visible |= (first <= queries) & (queries <= last) & (first <= keys) & (keys <= last)
    return visible


class Attention(CPUAttentionBackendImpl):
    """The cache is [blocks, heads, slots, 2 * head size], each slot a key and then its value."""

    def do_kv_cache_update(self, layer, key, value, kv_cache, slot_mapping):
        slots = kv_cache.shape[2]
        kv_cache[slot_mapping // slots, :, slot_mapping % slots] = torch.cat([key, value], dim=-1)

    def forward(self, layer, query, key, value, kv_cache, batch, output, **_):
        if batch is None:  # warming up
            return output
        starts, images = batch.query_start_loc.tolist(), batch.mm_req_doc_ranges
        for row, total in enumerate(batch.seq_lens.tolist()):
            new = slice(starts[row], starts[row + 1])
            cached = kv_cache[batch.block_table_tensor[row]].transpose(0, 1).flatten(1, 2)
            keys, values = cached[None, :, :total].float().chunk(2, dim=-1)
            queries = query[new].transpose(0, 1)[None].float()
            mask = visibility(new.stop - new.start, total, images[row])
            attended = scaled_dot_product_attention(
                queries, keys, values, mask, scale=self.scale, enable_gqa=True
            )
            output[new] = attended[0].transpose(0, 1)
        return output


class Builder(AttentionMetadataBuilder):
    def __init__(self, *args, **kwargs):  # abstract in the base class
        super().__init__(*args, **kwargs)

    def build(self, common_prefix_len, common_attn_metadata, fast_build=False):
        return common_attn_metadata


class Backend(CPUAttentionBackend):
    get_impl_cls = staticmethod(lambda: Attention)
    get_builder_cls = staticmethod(lambda: Builder)
