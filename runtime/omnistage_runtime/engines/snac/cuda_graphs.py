"""SNAC's forward pass as CUDA graphs. A pass is many small kernels, and a graph launches them as one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from omnistage_runtime.engines import code2wav

# cuDNN chooses its algorithms, and TorchScript compiles SNAC's activation, in a shape's first passes.
_EAGER_PASSES = 3


class CudaGraph:
    """Its output is overwritten when any graph of its pool is next run."""

    def __init__(self, forward: Callable[..., Any], inputs: list[Any], pool: Any, stream: Any) -> None:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_EAGER_PASSES):
                forward(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self._inputs, self._graph = inputs, torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool=pool, stream=stream):
            self._output = forward(*inputs)

    def __call__(self, *inputs: Any) -> Any:
        for held, given in zip(self._inputs, inputs, strict=True):
            held.copy_(given)
        self._graph.replay()
        return self._output


def capture(
    forward: Callable[..., Any], shapes: Sequence[code2wav.Shape], frame_codes: int, device: Any
) -> dict[code2wav.Shape, CudaGraph]:
    """The largest goes first, so that the others fit in the memory that it leaves in their pool."""
    pool, stream, graphs = torch.cuda.graph_pool_handle(), torch.cuda.Stream(), {}
    with torch.inference_mode():
        for shape in sorted(shapes, key=lambda shape: shape.rows * shape.frames, reverse=True):
            codes = torch.zeros((*shape, frame_codes), dtype=torch.int64, device=device)
            graphs[shape] = CudaGraph(forward, [codes, codes.new_zeros(shape.rows)], pool, stream)
    return graphs
