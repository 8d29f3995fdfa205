"""The diffusion engine: it runs a request through this stage's parts, and reports its progress."""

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
from omnistage_runtime.engines.diffusion import loading, requests, state_codec
from omnistage_runtime.engines.diffusion.family import State
from omnistage_runtime.engines.diffusion.progress import DenoisingProgress, hook_forward_passes
from omnistage_runtime.engines.diffusion.requests import GenerationRequest
from omnistage_runtime.engines.diffusion.slots import RequestSlots
from omnistage_runtime.engines.diffusion.step_batching import StepBatcher
from omnistage_runtime.engines.meters import Meter
from omnistage_runtime.errors import BusyError, RequestError
from omnistage_runtime.media import files

# The queue is bounded because each waiting request holds its files or its embeddings in memory.
MAX_WAITING = 64
_RETRY_SECONDS = 5


class DiffusionEngine(Engine):
    """The engine of a stage that runs some or all parts of a diffusers pipeline."""

    def __init__(self, context: Context) -> None:
        super().__init__(context)
        stage = context.stage
        self.model, self._options, self._max_running = loading.load(context)
        self._parts = stage.own_parts
        # A prompt builder may accept images that the model itself cannot.
        if "encoder" in self._parts and not stage.custom_process_input_func:
            self.edits = any(self.model.workflows.values())
        self.concurrency = self._max_running
        self.meter = Meter(stage.model_stage)
        self._slots = RequestSlots(self._max_running, self.meter)
        self._batcher = StepBatcher(stage.model_stage, self._max_running)
        self._admitted_count = 0
        self._device_error: Exception | None = None
        hook_forward_passes(self.model.pipeline, self._count_step)
        if "denoiser" in self._parts and self.model.family.batched_arguments:
            self._batcher.batch_calls_of(self.model.pipeline.transformer, self.model.family.batched_arguments)

    def admit(self, params: Json) -> None:
        if "encoder" in self._parts:
            requests.admit(self.model, self.context, params)
        if self._admitted_count >= self._max_running + MAX_WAITING:
            name = self.context.stage.model_stage
            raise BusyError(f"The stage {name} already has {MAX_WAITING} requests waiting.", _RETRY_SECONDS)

    @contextlib.contextmanager
    def hold(self, params: Json) -> Iterator[None]:
        self._admitted_count += 1
        try:
            yield
        finally:
            self._admitted_count -= 1

    def rehearsals(self) -> list[tuple[Json, list[Chunk]]]:
        """Return the warm-up requests: a small one for each workflow.

        A stage without the encoder gets a state of zeros as its input.
        """
        family = self.model.family
        warmups = []
        for workflow, triggers in self.model.workflows.items():
            params, input_files = family.warmup_request(triggers)
            request = GenerationRequest(workflow, family.settings.merge(params))
            if "encoder" in self._parts:
                warmups.append((params, input_files))
            elif state := family.warmup_state(self._parts[0], triggers, request.settings):
                state = self._initial_state(request) | state
                warmups.append((params, [state_codec.pack([state], torch.float32, request.to_meta())]))
        return warmups

    async def generate(self, params: Json, inputs: AsyncIterator[Chunk]) -> AsyncGenerator[Chunk, None]:
        progress = DenoisingProgress()
        work = asyncio.create_task(self._serve(params, inputs, progress))
        try:
            async with contextlib.aclosing(progress.chunks_until(work)) as updates:
                async for chunk in updates:
                    yield chunk
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
        for chunk in work.result():
            yield chunk

    def check(self) -> None:
        if self._device_error:
            raise RuntimeError(f"the device has failed: {self._device_error}")

    def close(self) -> None:
        self._batcher.close()

    def _count_step(self, *_: object) -> None:
        self.steps += 1

    async def _serve(
        self, params: Json, inputs: AsyncIterator[Chunk], progress: DenoisingProgress
    ) -> list[Chunk]:
        """Read the whole input, wait for a slot, run this stage's parts, and return the output."""
        chunks = [chunk async for chunk in inputs if not progress.relay(chunk)]
        if "encoder" in self._parts:
            request = requests.resolve(self.model, self.context, params, chunks)
        else:
            request = requests.from_meta(self.model, self.context, chunks[0].meta)
        async with self._slots.acquire():
            if "encoder" in self._parts:
                states = await self._encode(request, chunks)
            else:
                states = await threads.run_to_completion(self._unpack_states, chunks[0])
            if later_parts := [part for part in self._parts if part != "encoder"]:
                states = await self._run_samples(later_parts, request, states, progress)
            return await threads.run_to_completion(self._output, request, states)

    def _unpack_states(self, chunk: Chunk) -> list[State]:
        return state_codec.unpack(chunk, self.model.family, self._options.device, self._options.dtype)

    async def _encode(self, request: GenerationRequest, chunks: Sequence[Chunk]) -> list[State]:
        """Run the encoder, and return each sample's state.

        Samples differ only in their seeds. So if the encoder uses no random numbers, it runs only once and
        all samples share its result.
        """
        settings = request.settings
        unreported = DenoisingProgress()
        if not warmup.is_running():
            await self._batcher.run(lambda: self.model.family.check_prompt(settings), lambda _: None)
        shared = await threads.run_to_completion(self._decode_inputs, request, chunks)
        first, *others = (shared | self._initial_state(request, index) for index in range(settings.n))
        generator_before = first["generator"].get_state()
        (encoded,) = await self._run_samples(["encoder"], request, [first], unreported)
        if torch.equal(generator_before, first["generator"].get_state()):
            return [encoded, *(encoded | {"generator": other["generator"]} for other in others)]
        return [encoded, *await self._run_samples(["encoder"], request, others, unreported)]

    def _decode_inputs(self, request: GenerationRequest, chunks: Sequence[Chunk]) -> State:
        """Return the request's files and its prompt builder's tensors as inputs of the pipeline."""
        input_files = [chunk for chunk in chunks if files.is_file(chunk)]
        state = self.model.family.decode(input_files, request.settings)
        for name, tensor in requests.conditioning(chunks).items():
            state[name] = tensors.to_torch(tensors.to_numpy(tensor), self._options.device)
        return state

    def _initial_state(self, request: GenerationRequest, sample_index: int = 0) -> State:
        family = self.model.family
        # Noise is drawn on the CPU, so that a seed gives the same noise on every device.
        generator = torch.Generator().manual_seed((request.settings.seed + sample_index) % 2**64)
        return family.inputs(request.settings) | {"generator": generator, "output_type": family.output_type}

    async def _run_samples(
        self,
        parts: Sequence[Part],
        request: GenerationRequest,
        states: Sequence[State],
        progress: DenoisingProgress,
    ) -> list[State]:
        """Run the parts for all samples concurrently, and return their new states."""

        async def run_sample(state: State, index: int) -> State:
            work = functools.partial(self._run_parts, parts, request, state)
            on_progress = functools.partial(progress.record_step, len(states), index)
            try:
                return await self._batcher.run(work, on_progress)
            except torch.AcceleratorError as error:
                self._device_error = error
                raise
            except ValueError as error:
                # diffusers rejects an invalid input with a ValueError, before the first step.
                if progress.share or warmup.is_running():
                    raise
                raise RequestError(str(error)[:500]) from error

        async with asyncio.TaskGroup() as group:
            tasks = [group.create_task(run_sample(state, index)) for index, state in enumerate(states)]
        return [task.result() for task in tasks]

    def _run_parts(self, parts: Sequence[Part], request: GenerationRequest, state: State) -> State:
        for part in parts:
            state = self.model.run(part, request.workflow, request.settings, state)
        return state

    def _output(self, request: GenerationRequest, states: Sequence[State]) -> list[Chunk]:
        """Return the images or the video.

        A stage without the decoder returns the states for the next stage.
        """
        family = self.model.family
        if "decoder" not in self._parts:
            pruned = [family.prune_state(state) for state in states]
            return [state_codec.pack(pruned, self._options.dtype, request.to_meta())]
        results = [chunk for state in states for chunk in family.results(request.settings, state)]
        kind = "image" if "image" in results[0].tensors else "video"
        if self.context.stage.final_output_type not in (None, kind):
            raise RequestError(f"This model needs final_output_type: {kind}.", 500)
        revised = {"revised_prompt": request.settings.prompt} if request.has_revised_prompt else {}
        return [replace(chunk, meta=chunk.meta | revised) for chunk in results]
