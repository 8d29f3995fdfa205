"""Copies blocks out of and into a vLLM worker's paged KV cache.

vLLM presents each layer as `[blocks, heads, tokens, content]`, whatever its order in memory. The attention
kernel defines what is inside a block. So blocks are copied whole, and only between equal layouts.
"""

from collections.abc import Sequence
from typing import IO, Any

import torch
import vllm
from vllm.platforms import current_platform
from vllm.v1 import kv_cache_interface

from omnistage_api import Json


class UnsupportedCacheError(Exception):
    """The model, or this platform's build of vLLM, has a KV cache that cannot be copied as blocks."""


class PagedKvCache:
    """One worker's KV cache as opaque blocks. `layout` holds every setting that affects a block's format."""

    def __init__(self, caches: dict[str, Any], config: Any, cache_config: Any) -> None:
        specs = [group.kv_cache_spec for group in cache_config.kv_cache_groups]
        if len(specs) != 1 or not kv_cache_interface.is_full_attention_spec(specs[0]):
            raise UnsupportedCacheError(
                "some of its layers keep a state or a sliding window, not every token"
            )
        count = cache_config.num_blocks
        for cache in caches.values():
            if not isinstance(cache, torch.Tensor) or cache.ndim != 4 or len(cache) % count:
                raise UnsupportedCacheError(
                    "this build of vLLM does not give each layer as one tensor of blocks"
                )
        # The layers are viewed as bytes, because not every device can index every dtype.
        self._layers = [
            kv_cache_interface.group_kernel_blocks(caches[name], count).view(torch.uint8)
            for name in sorted(caches)
        ]
        self.layout: Json = {
            "vllm": vllm.__version__,
            "platform": current_platform.device_name,
            "dtype": str(config.model_config.dtype),
            "quantization": config.model_config.quantization,
            "kv_cache_dtype": config.cache_config.cache_dtype,
            "kernels": _kernels(config, caches),
            "order": config.cache_config.kv_cache_layout,
            "layers": sorted({f"{list(cache.shape[1:])} {cache.dtype}" for cache in caches.values()}),
            "block_size": specs[0].block_size,
            "block_bytes": sum(layer[0].numel() for layer in self._layers),
        }

    def save(self, block_ids: Sequence[int], file: IO[bytes]) -> None:
        """Write these blocks to the file, layer after layer."""
        for layer in self._layers:
            file.write(layer[list(block_ids)].contiguous().cpu().numpy().data)

    def load(self, block_ids: Sequence[int], skipped: int, file: Any) -> None:
        """Fill these blocks from what `save` wrote, without the first `skipped` blocks of each layer."""
        for layer in self._layers:
            file.seek(skipped * layer[0].numel(), 1)
            staged = torch.empty((len(block_ids), *layer.shape[1:]), dtype=torch.uint8)
            if file.readinto(staged.numpy().data) != staged.numel():
                raise OSError("the cache is shorter than its blocks")
            layer[list(block_ids)] = staged.to(layer.device)


def _kernels(config: Any, caches: dict[str, Any]) -> list[str]:
    layers = config.compilation_config.static_forward_context
    names = sorted({layers[name].get_attn_backend().get_name() for name in caches})
    if current_platform.is_cpu():
        from vllm.v1.attention.backends import cpu_attn

        # The CPU backend packs a block differently for each instruction set.
        names.append(cpu_attn._get_attn_isa(config.model_config.dtype, config.cache_config.block_size))
    elif current_platform.is_rocm():
        # The FP8 format differs between generations of these devices.
        names.append(str(current_platform.fp8_dtype()))
    return names
