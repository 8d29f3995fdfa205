"""How many devices a stage's parallel sizes take, and across how many of them its weights are sharded."""

from typing import NamedTuple

from omnistage_api import Json

SEQUENCE_DEGREES = ("ulysses_degree", "ring_degree", "allgather_degree")
LLM_KEYS = frozenset(
    {"tensor_parallel_size", "pipeline_parallel_size", "data_parallel_size", "enable_expert_parallel"}
)
DIFFUSION_KEYS = frozenset(
    {
        *SEQUENCE_DEGREES,
        "sequence_parallel_size",
        "cfg_parallel_size",
        "use_hsdp",
        "hsdp_shard_size",
        "hsdp_replicate_size",
        "parallel_config",
        "text_encoder_tp_size",
        "ulysses_a2a_permute",
        "ulysses_mode",
        "vae_parallel_mode",
        "vae_patch_parallel_size",
    }
)
ALL_KEYS = LLM_KEYS | DIFFUSION_KEYS


class Parallelism(NamedTuple):
    """What the parallel sizes of one stage add up to."""

    world_size: int
    """The number of devices of one replica."""
    shards: int
    """The largest number of parts that the stage's weights may be split into."""
    tensor: int
    """The tensor parallel size."""
    conflict: str | None = None
    """Why the engine would reject these sizes."""


def from_arguments(engine_args: Json, is_diffusion: bool) -> Parallelism:
    """Return the parallelism of a stage. A size in `parallel_config` replaces a top-level one."""
    nested = engine_args.get("parallel_config") or {}
    sizes = engine_args | {key: size for key, size in nested.items() if size is not None}
    tensor = sizes.get("tensor_parallel_size") or 1
    pipeline = sizes.get("pipeline_parallel_size") or 1
    data = sizes.get("data_parallel_size") or 1
    is_expert_parallel = sizes.get("enable_expert_parallel")

    conflict = None
    if is_diffusion:
        sequence, conflict = _sequence_size(sizes)
        world_size = tensor * pipeline * data * sequence * (sizes.get("cfg_parallel_size") or 1)
    else:
        world_size = tensor * pipeline * (sizes.get("data_parallel_size_local") or data)
    if not (is_diffusion and sizes.get("use_hsdp")):
        shards = world_size if is_expert_parallel else tensor * pipeline
        return Parallelism(world_size, shards, tensor, conflict)

    if is_expert_parallel or tensor * pipeline * data > 1:
        conflict = "use_hsdp excludes tensor, pipeline, data and expert parallelism; use only one kind"
    sharded = _with_hsdp(sizes, world_size)
    return sharded._replace(conflict=conflict or sharded.conflict)


def _sequence_size(sizes: Json) -> tuple[int, str | None]:
    """Return the sequence parallel size that the degrees give, and a message if they conflict."""
    ulysses, ring, allgather = (sizes.get(key) or 1 for key in SEQUENCE_DEGREES)
    size = allgather if allgather > 1 else ulysses * ring
    if allgather > 1 and ulysses * ring > 1:
        return size, "allgather_degree excludes ulysses_degree and ring_degree; keep one kind"
    written = sizes.get("sequence_parallel_size") or size
    if written != size:
        return size, f"sequence_parallel_size is {written}, but its degrees give {size}; set ulysses_degree"
    return size, None


def _with_hsdp(sizes: Json, world_size: int) -> Parallelism:
    """Return the parallelism under HSDP (hybrid sharded data parallelism).

    `world_size` is the product of the stage's other parallel sizes, and HSDP shards the weights across that
    many devices. If `world_size` is 1, the HSDP sizes alone decide the number of devices.
    """
    copies = sizes.get("hsdp_replicate_size") or 1
    shards = sizes.get("hsdp_shard_size", -1)
    if shards < 1:
        if shards == 0 or world_size == 1 or world_size % copies:
            conflict = "use_hsdp cannot derive the number of shards from the other sizes; set hsdp_shard_size"
            return Parallelism(world_size, 1, 1, conflict)
        shards = world_size // copies
    if world_size not in (1, copies * shards):
        conflict = f"HSDP takes {copies * shards} devices and the other sizes {world_size}; make them equal"
        return Parallelism(world_size, shards, 1, conflict)
    return Parallelism(copies * shards, shards, 1)
