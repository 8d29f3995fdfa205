"""Takes a request through this stage's parts, and tells of its progress meanwhile."""

import asyncio
import contextlib
import functools
from collections.abc import AsyncGenerator, AsyncIterator, Iterator, Sequence
from dataclasses import replace

import torch

from omnistage_api import Json
from omnistage_api.v1alpha1.topology import Part
from omnistage_runtime import tensors, threads, warmup
from omnistage_runtime.chunks import Chunk
from omnistage_runtime.engines.base import Context, Engine
from omnistage_runtime.engines.diffusion import loading, progress, requests, slots, state_codec, step_batching
from omnistage_runtime.engines.diffusion.family import State
from omnistage_runtime.engines.diffusion.progress import DenoisingProgress
from omnistage_runtime.engines.diffusion.requests import GenerationRequest
from omnistage_runtime.engines.meters import Meter
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.media import files

# Each holds its files or its embeddings while it waits.
MAX_WAITING = 64
_RETRY_SECONDS = 5


class DiffusionEngine(Engine):
    def __init__(self, context: Context) -> None:
        super().__init__(context)
        self.model, self._order, size = loading.load(context)
        self._parts = context.stage.own_parts
        # A prompt builder may read pictures that the model cannot.
        if "encoder" in self._parts and not context.stage.custom_process_input_func:
            self.edits = any(self.model.workflows.values())
        self.concurrency, self.meter = size, Meter(context.stage.model_stage)
        self._places, self._turns = (
            slots.RequestSlots(size, self.meter),
            step_batching.StepBatcher(context.stage.model_stage, size),
        )
        progress.hook_forward_passes(self.model.pipeline, self._step)
        self._size, self._held = size, 0
        self._fault: Exception | None = None
        if "denoiser" in self._parts and self.model.family.batched_arguments:
            self._turns.share(self.model.pipeline.transformer, self.model.family.batched_arguments)

    def admit(self, params: Json) -> None:
        if "encoder" in self._parts:
            requests.admit(self.model, self.context, params)
        if self._held >= self._size + MAX_WAITING:
            name = self.context.stage.model_stage
            raise BusyError(f"The stage {name} already has {MAX_WAITING} requests waiting.", _RETRY_SECONDS)

    @contextlib.contextmanager
    def hold(self, params: Json) -> Iterator[None]:
        self._held += 1
        try:
            yield
        finally:
            self._held -= 1

    def rehearsals(self) -> list[tuple[Json, list[Chunk]]]:
        family, found = self.model.family, []
        for workflow, triggers in self.model.workflows.items():
            params, given = family.warmup_request(triggers)
            request = GenerationRequest(workflow, family.settings.of(params))
            if "encoder" in self._parts:
                found.append((params, given))
            elif state := family.warmup_state(self._parts[0], triggers, request.settings):
                state = self._first(request) | state
                found.append((params, [state_codec.pack([state], torch.float32, request.meta())]))
        return found

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        progress = DenoisingProgress()
        work = asyncio.create_task(self._serve(params, inputs, progress))
        try:
            async with contextlib.aclosing(progress.until(work)) as news:
                async for chunk in news:
                    yield chunk
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
        for chunk in work.result():
            yield chunk

    def check(self) -> None:
        if self._fault:
            raise RuntimeError(f"the device has failed: {self._fault}")

    def close(self) -> None:
        self._turns.close()

    def _step(self, *_: object) -> None:
        self.steps += 1

    async def _serve(
        self, params: Json, inputs: AsyncIterator[Chunk], progress: DenoisingProgress
    ) -> list[Chunk]:
        chunks = [chunk async for chunk in inputs if not progress.pass_on(chunk)]
        if "encoder" in self._parts:
            request = requests.settle(self.model, self.context, params, chunks)
        else:
            request = requests.received(self.model, self.context, chunks[0].meta)
        async with self._places.taken():
            states = await (self._encode(request, chunks) if "encoder" in self._parts else self._take(chunks))
            if later := [part for part in self._parts if part != "encoder"]:
                states = await self._each(later, request, states, progress)
            return await threads.run_to_completion(self._output, request, states)

    async def _take(self, chunks: Sequence[Chunk]) -> list[State]:
        family, order = self.model.family, self._order
        return await threads.run_to_completion(
            state_codec.unpack, chunks[0], family, order.device, order.dtype
        )

    async def _encode(self, request: GenerationRequest, chunks: Sequence[Chunk]) -> list[State]:
        """The samples differ only in their seeds, so an encoder that draws no noise runs once for all."""
        settings, unseen = request.settings, DenoisingProgress()
        if not warmup.is_running():
            await self._turns.run(lambda: self.model.family.check_prompt(settings), lambda _: None)
        state = await threads.run_to_completion(self._given, request, chunks)
        first, *others = (state | self._first(request, number) for number in range(settings.n))
        untouched = first["generator"].get_state()
        (encoded,) = await self._each(["encoder"], request, [first], unseen)
        if torch.equal(untouched, first["generator"].get_state()):
            return [encoded, *(encoded | {"generator": other["generator"]} for other in others)]
        return [encoded, *await self._each(["encoder"], request, others, unseen)]

    def _given(self, request: GenerationRequest, chunks: Sequence[Chunk]) -> State:
        decoded = self.model.family.decode([each for each in chunks if files.is_file(each)], request.settings)
        built = requests.conditioning(chunks).items()
        return decoded | {
            name: tensors.to_torch(tensors.to_numpy(v), self._order.device) for name, v in built
        }

    def _first(self, request: GenerationRequest, number: int = 0) -> State:
        """Noise is drawn on the CPU, so that a seed means the same on every device."""
        family, settings = self.model.family, request.settings
        generator = torch.Generator().manual_seed((settings.seed + number) % 2**64)
        return family.inputs(settings) | {"generator": generator, "output_type": family.output_type}

    async def _each(
        self,
        parts: Sequence[Part],
        request: GenerationRequest,
        states: Sequence[State],
        progress: DenoisingProgress,
    ) -> list[State]:
        async def run(state: State, number: int) -> State:
            work = functools.partial(self._run, parts, request, state)
            try:
                return await self._turns.run(work, functools.partial(progress.step, len(states), number))
            except torch.AcceleratorError as error:
                self._fault = error
                raise
            except ValueError as error:
                # That is how diffusers refuses an input, which it does before the first step.
                if progress.share or warmup.is_running():
                    raise
                raise RequestError(str(error)[:500]) from error

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run(state, number)) for number, state in enumerate(states)]
        return [task.result() for task in tasks]

    def _run(self, parts: Sequence[Part], request: GenerationRequest, state: State) -> State:
        for part in parts:
            state = self.model.run(part, request.workflow, request.settings, state)
        return state

    def _output(self, request: GenerationRequest, states: Sequence[State]) -> list[Chunk]:
        family = self.model.family
        if "decoder" not in self._parts:
            return [state_codec.pack([*map(family.prune_state, states)], self._order.dtype, request.meta())]
        revised = {"revised_prompt": request.settings.prompt} if request.revised else {}
        made = [chunk for state in states for chunk in family.results(request.settings, state)]
        kind = "image" if "image" in made[0].tensors else "video"
        if self.context.stage.final_output_type not in (None, kind):
            raise RequestError(f"This model needs final_output_type: {kind}.", 500)
        return [replace(chunk, meta=chunk.meta | revised) for chunk in made]
