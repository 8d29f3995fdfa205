"""SNAC's forward pass as CUDA graphs. A pass is many small kernels, and a graph launches them as one."""

from collections.abc import Callable, Sequence
from typing import Any

import torch

from omnistage_runtime.engines import code2wav

# cuDNN chooses its algorithms, and TorchScript compiles SNAC's activation, in a shape's first passes.
_EAGER_PASSES = 3


class CudaGraph:
    """A forward pass that is captured for one shape.

    The graphs of one memory pool share their memory, so running any of them overwrites this graph's output.
    """

    def __init__(self, forward: Callable[..., Any], inputs: list[Any], pool: Any, stream: Any) -> None:
        stream.wait_stream(torch.cuda.current_stream())
        with torch.cuda.stream(stream):
            for _ in range(_EAGER_PASSES):
                forward(*inputs)
        torch.cuda.current_stream().wait_stream(stream)
        self._inputs = inputs
        self._graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(self._graph, pool=pool, stream=stream):
            self._output = forward(*inputs)

    def __call__(self, *inputs: Any) -> Any:
        for static_input, new_input in zip(self._inputs, inputs, strict=True):
            static_input.copy_(new_input)
        self._graph.replay()
        return self._output


def capture(
    forward: Callable[..., Any], shapes: Sequence[code2wav.Shape], frame_codes: int, device: Any
) -> dict[code2wav.Shape, CudaGraph]:
    """Capture a graph for each shape. The largest is first, so that the others can reuse its memory."""
    pool = torch.cuda.graph_pool_handle()
    stream = torch.cuda.Stream()
    graphs = {}
    with torch.inference_mode():
        for shape in sorted(shapes, key=lambda shape: shape.rows * shape.frames, reverse=True):
            codes = torch.zeros((*shape, frame_codes), dtype=torch.int64, device=device)
            graphs[shape] = CudaGraph(forward, [codes, codes.new_zeros(shape.rows)], pool, stream)
    return graphs
