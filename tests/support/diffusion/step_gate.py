"""Lets a test run a diffusion stage's forward passes one at a time."""

import threading

from tests.support.runtime.waits import TIMEOUT_SECONDS, until


class Gate:
    """A hook in the transformer that records each pass's batch size, and blocks the pass until `let`."""

    def __init__(self, engine):
        self.sizes, self.fault, self._engine = [], None, engine
        self._passes = threading.Semaphore(0)
        pipeline = engine.model.pipeline
        layers = dict((getattr(pipeline, "transformer", None) or pipeline.unet).named_children())
        first = next(layers[name] for name in ("x_embedder", "t_embedder", "conv_in") if name in layers)
        first.register_forward_pre_hook(self._enter)

    def _enter(self, _, arguments):
        self.sizes.append(len(arguments[0]))
        assert self._passes.acquire(timeout=TIMEOUT_SECONDS)
        if self.fault:
            self.fault(arguments[0])

    def let(self, passes=1000):
        self._passes.release(passes)

    async def holding(self, samples):
        await until(lambda: self.sizes and len(self._engine._batcher._samples) == samples)
