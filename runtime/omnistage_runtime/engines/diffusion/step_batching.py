"""Lets diffusers' own loops share a device, a forward pass at a time, without rewriting them.

Each sample runs the pipeline's code on a thread of its own, as if it were alone, but only one thread computes
at a time. A sample gives up its turn when it calls the transformer. Once all have, the oldest sample's call
runs, together with every call that fits it. So a sample joins a batch at any step, and leaves at any.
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
from omnistage_runtime.errors import RequestError

logger = logging.getLogger(__name__)

BATCH = Histogram(
    "omnistage_diffusion_batch_size", "Samples in a forward pass.", ["stage"], buckets=(1, 2, 4, 8, 16, 32)
)

_Result = TypeVar("_Result")


class _Aborted(BaseException):
    """Not an Exception, which diffusers would log as a fault on its way out."""


@dataclass(eq=False)
class _Sample:
    age: int
    report: Callable[[float], object]
    synthetic: bool
    aborted: bool = False
    call: batched_calls.Arguments | None = None
    """Set while it waits for the transformer."""
    answer: Future[Any] = field(default_factory=Future)


_own = threading.local()


def raise_if_aborted() -> None:
    """Stops the calling sample if its request has ended."""
    if _own.sample.aborted:
        raise _Aborted


def _let_go(error: BaseException) -> None:
    """Its frames hold the work's tensors until the next collection, and the others need that memory now."""
    traceback.clear_frames(error.__traceback__)


class StepProgressBar:
    """Takes the place of a loop's progress bar, which is the one hook that every pipeline has."""

    def __init__(self, iterable: Iterable[Any] | None = None, total: int | None = None) -> None:
        self._items = list(() if iterable is None else iterable)
        self._total, self._done = total or len(self._items), 0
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
        _own.sample.report(min(self._done / self._total, 1))


class StepBatcher:
    def __init__(self, stage: str, size: int) -> None:
        self._threads = ThreadPoolExecutor(size, thread_name_prefix=stage)
        self._turn = threading.Condition()
        self._samples: set[_Sample] = set()
        self._ages = itertools.count()
        self._sizes = BATCH.labels(stage)

    async def run(self, work: Callable[[], _Result], report: Callable[[float], None]) -> _Result:
        """`report` gets the share of steps done. Cancelling this stops the work at its next step."""
        loop = asyncio.get_running_loop()
        age, synthetic = next(self._ages), warmup.is_running()
        sample = _Sample(age, lambda share: loop.call_soon_threadsafe(report, share), synthetic)
        try:
            return await loop.run_in_executor(self._threads, self._run, sample, work)
        finally:
            sample.aborted = True

    def share(self, model: Any, rows: Sequence[str]) -> None:
        """From now on, the samples' calls of this model are batched."""
        forward = model.forward
        model.forward = functools.wraps(forward)(lambda **call: self._call(forward, rows, call))

    def close(self) -> None:
        self._threads.shutdown(wait=False, cancel_futures=True)

    def _run(self, sample: _Sample, work: Callable[[], _Result]) -> _Result:
        _own.sample = sample
        # Before it has the turn, so that the next pass waits for it.
        self._samples.add(sample)
        with self._turn, torch.no_grad():
            try:
                raise_if_aborted()
                return work()
            except BaseException as error:
                _let_go(error)
                raise
            finally:
                self._samples.remove(sample)
                self._turn.notify_all()

    def _call(self, forward: Callable[..., Any], rows: Sequence[str], call: batched_calls.Arguments) -> Any:
        sample: _Sample = _own.sample
        sample.call = call
        while sample.call is not None:
            samples = sorted(self._samples.copy(), key=lambda each: each.age)
            if any(each.call is None for each in samples):
                self._turn.wait()
            else:
                self._advance(forward, rows, samples)
                self._turn.notify_all()
        answer, sample.answer = sample.answer, Future()
        return answer.result()

    def _advance(self, forward: Callable[..., Any], rows: Sequence[str], waiting: list[_Sample]) -> None:
        calls = {each: each.call for each in waiting if each.call is not None}
        if served := [each for each in waiting if each.aborted]:
            for each in served:
                each.answer.set_exception(_Aborted())
        else:
            oldest, *others = waiting
            served = [
                oldest,
                *(each for each in others if batched_calls.fit(rows, calls[oldest], calls[each])),
            ]
            self._answer(
                functools.partial(batched_calls.run, rows, forward), {each: calls[each] for each in served}
            )
        for each in served:
            each.call = None

    def _answer(self, run: Callable[[list[Any]], list[Any]], calls: dict[_Sample, Any]) -> None:
        """If a batch fails, as for want of memory, each sample tries alone, and only its own fault is its."""
        try:
            outputs = run(list(calls.values()))
        except Exception as error:
            _let_go(error)
            if len(calls) == 1:
                return next(iter(calls)).answer.set_exception(error)
            logger.warning("A batch of %d failed, so each runs alone: %s", len(calls), str(error))
        else:
            if not any(sample.synthetic for sample in calls):
                self._sizes.observe(len(calls))
            for sample, output in zip(calls, outputs, strict=True):
                sample.answer.set_result(output)
            return None
        for sample, call in calls.items():
            self._answer(run, {sample: call})
        return None
