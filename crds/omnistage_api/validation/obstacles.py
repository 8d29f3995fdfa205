"""What keeps stages from starting once their values are resolved for a platform."""

from collections import defaultdict
from collections.abc import Iterator, Sequence
from typing import NamedTuple

from omnistage_api import errors
from omnistage_api.errors import Problem
from omnistage_api.platforms import Platform
from omnistage_api.resolution import cell_splits, edges, grouping, sizing, sources
from omnistage_api.resolution.sizing import Sized, Stage
from omnistage_api.v1alpha1 import deploy
from omnistage_api.v1alpha1.pipeline import Accelerator, PipelineSpec
from omnistage_api.validation import field_paths

_WITHOUT_RUNNER_V2 = ("npu", "xpu")


class Obstacle(NamedTuple):
    stages: Sequence[Stage]
    key: str | None
    """The one stage's key that the message is about. With none, the message names its own subject."""
    message: str

    def sentence(self, platform: Platform) -> str:
        subject = f"{self.key} of {self.stages[0].name}: " if self.key else ""
        return f"It cannot run on {platform}: {subject}{self.message}."

    def problem(self, spec: PipelineSpec, platform: Platform | None, entry: Accelerator | None) -> Problem:
        whole, one = field_paths.locate(spec, platform, entry, [stage.id for stage in self.stages])
        return Problem(f"{one}.{self.key}" if self.key else whole, self.message)


def on(spec: PipelineSpec, entry: Accelerator) -> list[Obstacle]:
    return concerning(spec, entry, find(spec, entry.platform, entry))


def concerning(spec: PipelineSpec, entry: Accelerator, obstacles: list[Obstacle]) -> list[Obstacle]:
    """Those about the stages which may use this entry."""
    named = {options.name for options in spec.stages if entry in options.accelerators}
    apart = {options.name for options in spec.stages if options.accelerators} - named
    only_named = named and spec.placement.accelerators and entry not in spec.placement.accelerators
    return [
        found
        for found in obstacles
        if any(stage.name in named if only_named else stage.name not in apart for stage in found.stages)
    ]


def find(spec: PipelineSpec, platform: Platform | None, entry: Accelerator | None = None) -> list[Obstacle]:
    sized = sizing.of(spec, platform, entry)
    native = sources.runtime(spec) == "native"
    found = [each for stage in sized.stages for each in _devices(stage, native)]
    if not found:
        found += _sharing(spec, sized, platform, native)
    found += _wiring(sized, native)
    found += _kv(sized)
    if not native:
        found += _chunks(spec, sized)
    if not native and not found:
        found += _splits(spec, entry or Accelerator(platform=platform or "cpu"))
    if sized.model_runner == "v2" and platform in _WITHOUT_RUNNER_V2:
        remedy = f"set deploy.platforms.{platform}.model_runner to v1"
        found.append(Obstacle(sized.stages, None, f"vLLM-Omni has no model_runner v2 there; {remedy}"))
    return found


def _splits(spec: PipelineSpec, entry: Accelerator) -> Iterator[Obstacle]:
    for stages, reason, remedy in cell_splits.troubles(spec, entry):
        apart = any(spec.options(stage.name).accelerators for stage in stages)
        yield Obstacle(stages, None, f"{reason}; {remedy}" + ("" if apart else ", or set layout: SinglePod"))


def _devices(stage: Stage, native: bool) -> Iterator[Obstacle]:
    count, width = len(stage.devices), stage.parallel.width
    if stage.parallel.conflict:
        yield Obstacle([stage], None, f"in {stage.name}, {stage.parallel.conflict}")
    elif width * stage.replicas > deploy.MAX_DEVICES:
        message = f"{stage.name} would take more than {deploy.MAX_DEVICES:,} devices"
        yield Obstacle([stage], None, f"{message}; lower its parallel sizes or num_replicas")
    elif not count:
        return
    elif stage.on_cpu:
        yield Obstacle([stage], "devices", "this stage runs on the CPU; remove it, or set it to cpu")
    # vLLM-Omni lets two replicas share a device. A native replica is a pod, which cannot.
    elif any(len(set(each)) < len(each) for each in ([stage.devices] if native else _replicas(stage))):
        yield Obstacle([stage], "devices", "names a device twice; list each once")
    elif count not in (width, width * stage.replicas):
        needed = f"the parallel sizes need {width} for each replica"
        yield Obstacle([stage], "devices", f"lists {count}, but {needed}; change it or them")
    elif not native and count < width * stage.replicas and max(stage.devices) >= width:
        remedy = f"list {width * stage.replicas}, or number them from 0"
        yield Obstacle([stage], "devices", f"lists the devices of one replica in {stage.replicas}; {remedy}")


def _replicas(stage: Stage) -> list[list[int]]:
    return [stage.replica_devices(replica) for replica in range(stage.replicas)]


def _sharing(spec: PipelineSpec, sized: Sized, platform: Platform | None, native: bool) -> Iterator[Obstacle]:
    for members in grouping.members(spec, sized.stages):
        if native and len({stage.replicas for stage in members}) > 1:
            shared = "pod" if spec.placement.layout == "SinglePod" else "device"
            remedy = "so they scale together; give them the same num_replicas"
            yield Obstacle(members, None, f"{_names(members)} share a {shared}, {remedy}")
        elif platform != "cpu" and (found := overbooked(grouping.pod(spec, members), certain=not native)):
            yield found


def overbooked(pod: grouping.Pod, certain: bool) -> Obstacle | None:
    """Shares of a device that add up to more than all of it. `certain` counts only those that are filled."""
    users: dict[int, list[Stage]] = defaultdict(list)
    for stage, devices in pod.processes:
        if "gpu_memory_utilization" in stage.engine_args and (stage.fills_its_share or not certain):
            for device in devices:
                users[device].append(stage)
    for stages in users.values():
        if (total := round(sum(stage.engine_args["gpu_memory_utilization"] for stage in stages), 6)) > 1:
            message = f"{_names(stages)} take {total:g} of one device's memory"
            return Obstacle(stages, None, f"{message}; lower their gpu_memory_utilization")
    return None


def _names(stages: Sequence[Stage]) -> str:
    names = list(dict.fromkeys(stage.name for stage in stages))
    return " and ".join(names) if len(names) > 1 else f"the replicas of {names[0]}"


def _wiring(sized: Sized, native: bool) -> Iterator[Obstacle]:
    pairs = edges.pairs(sized)
    for stage in sized.stages:
        incoming = {f"from_stage_{ends[0].id}": ends for ends in pairs if ends[1] is stage}
        outgoing = {f"to_stage_{ends[1].id}": ends for ends in pairs if ends[0] is stage}
        for field, known in (("input_connectors", incoming), ("output_connectors", outgoing)):
            for key, alias in getattr(stage, field).items():
                if key not in known:
                    message = "no such edge; " + (f"use {' or '.join(known)}" if known else "remove it")
                else:
                    message = _connector_trouble(sized, alias, known[key], native)
                if message:
                    yield Obstacle([stage], f"{field}.{key}", message)


def _connector_trouble(sized: Sized, alias: object, edge: tuple[Stage, Stage], native: bool) -> str:
    if isinstance(alias, str) and alias not in sized.connectors:
        return (
            f"{alias!r} is not in spec.deploy.connectors; {errors.suggest_or_list(alias, sized.connectors)}"
        )
    ends = edges.references(*edge)
    if any(isinstance(end, str) and end not in sized.connectors for end in ends):
        return ""
    classes = [connector.get("name") for connector in edges.connectors(sized, *edge)]
    if ends[0] != ends[-1] if native else classes[0] != classes[-1]:
        return "the edge's other end names another connector; use the same one"
    if native and not isinstance(alias, str):
        return "the native runtime takes an alias here; move the connector to spec.deploy.connectors"
    if not native and not classes[0]:
        return "its connector has no name; give it one, such as SharedMemoryConnector"
    return ""


def _kv(sized: Sized) -> Iterator[Obstacle]:
    for sender, receiver in edges.kv(sized):
        sizes = sender.parallel.tensor, receiver.parallel.tensor
        if max(sizes) % min(sizes):
            yield Obstacle(
                [sender, receiver],
                None,
                f"{sender.name} sends its KV cache to {receiver.name}, so one tensor_parallel_size must "
                f"divide the other, which {sizes[0]} and {sizes[1]} do not; change one",
            )


def _chunks(spec: PipelineSpec, sized: Sized) -> Iterator[Obstacle]:
    known = sources.catalogued(spec)
    if not known or not sized.async_chunk:
        return
    if not known.chunk_senders:
        yield Obstacle(sized.stages, None, "no stage of this pipeline streams chunks; set async_chunk: false")
    for sender in known.chunk_senders:
        ends = sized.stages[sender : sender + 2]
        if ends[0].async_chunk != ends[-1].async_chunk:
            yield Obstacle(ends, None, f"{_names(ends)} differ in async_chunk; give both ends the same")
