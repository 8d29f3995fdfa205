"""Continuous batching of denoising steps, with no change to diffusers' own denoising loops.

Each sample runs the pipeline's code on its own thread, as if it were alone. One lock lets only one thread
compute at a time. A sample releases the lock when it calls the transformer. When every sample is waiting for
the transformer, the oldest sample's call runs, batched with every compatible call. So a sample can join or
leave the batch at any step.
"""

import asyncio
import functools
import itertools
import logging
import threading
import traceback
from collections.abc import Callable, Iterable, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, Self, TypeVar

import torch
from prometheus_client import Histogram

from omnistage_runtime import warmup
from omnistage_runtime.engines.diffusion import batched_calls
from omnistage_runtime.engines.diffusion.batched_calls import CallArguments
from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)

BATCH_SIZE = Histogram(
    "omnistage_diffusion_batch_size", "Samples in a forward pass.", ["stage"], buckets=(1, 2, 4, 8, 16, 32)
)

_Result = TypeVar("_Result")


class _Aborted(BaseException):
    """Stops an aborted sample. It is not an `Exception`, because diffusers would log that as a failure."""


@dataclass(eq=False)
class _Sample:
    arrival_order: int
    on_progress: Callable[[float], object]
    is_warmup: bool
    aborted: bool = False
    pending_call: CallArguments | None = None
    """The arguments of the sample's transformer call, while the sample waits for the result."""
    call_result: Future[Any] = field(default_factory=Future)


_current = threading.local()


def raise_if_aborted() -> None:
    """Stop the sample of the calling thread if its request has ended."""
    if _current.sample.aborted:
        raise _Aborted


def _free_tensors(error: BaseException) -> None:
    """Clear the locals in the error's traceback, which would hold device memory until the next GC run."""
    traceback.clear_frames(error.__traceback__)


class StepProgressBar:
    """A replacement for a denoising loop's progress bar, which reports each step and stops aborted samples.

    The progress bar is the only hook that every pipeline has.
    """

    def __init__(self, iterable: Iterable[Any] | None = None, total: int | None = None) -> None:
        self._items = list(() if iterable is None else iterable)
        self._total = total or len(self._items)
        self._done = 0
        if not self._total:
            raise RequestError("No step is left; raise strength or num_inference_steps.", param="strength")

    def __enter__(self) -> Self:
        raise_if_aborted()
        return self

    def __exit__(self, *_: object) -> None:
        pass

    def __iter__(self) -> Iterator[Any]:
        for item in self._items:
            yield item
            self.update()

    def update(self, count: int = 1) -> None:
        raise_if_aborted()
        self._done += count
        _current.sample.on_progress(min(self._done / self._total, 1))


class StepBatcher:
    """Runs samples on threads that share one device, and batches their calls of the transformer."""

    def __init__(self, stage: str, max_samples: int) -> None:
        self._threads = ThreadPoolExecutor(max_samples, thread_name_prefix=stage)
        self._device_lock = threading.Condition()
        self._samples: set[_Sample] = set()
        self._arrivals = itertools.count()
        self._batch_size = BATCH_SIZE.labels(stage)

    async def run(self, work: Callable[[], _Result], on_progress: Callable[[float], None]) -> _Result:
        """Run one sample's work. `on_progress` gets the share of its steps that is done.

        Cancellation stops the work at its next step.
        """
        loop = asyncio.get_running_loop()
        sample = _Sample(
            arrival_order=next(self._arrivals),
            on_progress=lambda share: loop.call_soon_threadsafe(on_progress, share),
            is_warmup=warmup.is_running(),
        )
        try:
            return await loop.run_in_executor(self._threads, self._run_sample, sample, work)
        finally:
            sample.aborted = True

    def batch_calls_of(self, model: Any, batched: Sequence[str]) -> None:
        """Patch the model's `forward` so that the samples' calls are merged along the `batched` arguments."""
        forward = model.forward
        model.forward = functools.wraps(forward)(lambda **call: self._call(forward, batched, call))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run_sample(self, sample: _Sample, work: Callable[[], _Result]) -> _Result:
        _current.sample = sample
        # The sample is added before it has the lock, so that the next batch waits for it.
        self._samples.add(sample)
        with self._device_lock, torch.no_grad():
            try:
                raise_if_aborted()
                return work()
            except BaseException as error:
                _free_tensors(error)
                raise
            finally:
                self._samples.remove(sample)
                self._device_lock.notify_all()

    def _call(self, forward: Callable[..., Any], batched: Sequence[str], call: CallArguments) -> Any:
        """Return the transformer's output for this thread's call. The last thread to arrive runs a batch."""
        own_sample: _Sample = _current.sample
        own_sample.pending_call = call
        while own_sample.pending_call is not None:
            samples = sorted(self._samples.copy(), key=lambda sample: sample.arrival_order)
            if any(sample.pending_call is None for sample in samples):
                self._device_lock.wait()
            else:
                self._serve_next(forward, batched, samples)
                self._device_lock.notify_all()
        result = own_sample.call_result
        own_sample.call_result = Future()
        return result.result()

    def _serve_next(
        self, forward: Callable[..., Any], batched: Sequence[str], waiting: list[_Sample]
    ) -> None:
        """Stop the aborted samples.

        If there are none, run the oldest sample's call and all compatible calls.
        """
        served = [sample for sample in waiting if sample.aborted]
        for sample in served:
            sample.call_result.set_exception(_Aborted())
        if not served:
            oldest, *others = waiting
            calls = {sample: sample.pending_call for sample in waiting if sample.pending_call is not None}
            batch = {oldest: calls[oldest]}
            for sample in others:
                if batched_calls.can_merge(batched, calls[oldest], calls[sample]):
                    batch[sample] = calls[sample]
            self._run_batch(functools.partial(batched_calls.run_merged, batched, forward), batch)
            served = list(batch)
        for sample in served:
            sample.pending_call = None

    def _run_batch(self, run: Callable[[list[Any]], list[Any]], calls: dict[_Sample, CallArguments]) -> None:
        """Set each call's result. If the batch fails, for example out of memory, run each call alone."""
        try:
            outputs = run(list(calls.values()))
        except Exception as error:
            _free_tensors(error)
            if len(calls) == 1:
                (sample,) = calls
                sample.call_result.set_exception(error)
                return
            logger.warning("A batch of %d failed, so each runs alone: %s", len(calls), str(error))
        else:
            if not any(sample.is_warmup for sample in calls):
                self._batch_size.observe(len(calls))
            for sample, output in zip(calls, outputs, strict=True):
                sample.call_result.set_result(output)
            return
        for sample, call in calls.items():
            self._run_batch(run, {sample: call})
