"""How many devices a stage's parallel sizes take, and how many of them share out its weights."""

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


class Parallelism(NamedTuple):
    width: int
    """The devices of one replica."""
    shards: int
    """The most parts that its weights may be split into."""
    tensor: int
    conflict: str | None = None
    """Why the engine would refuse these sizes."""


def of(args: Json, diffusion: bool) -> Parallelism:
    nested = {key: size for key, size in (args.get("parallel_config") or {}).items() if size is not None}
    sizes = args | nested
    tensor, pipeline, data = (
        sizes.get(f"{kind}_parallel_size") or 1 for kind in ("tensor", "pipeline", "data")
    )
    if diffusion:
        sequence, conflict = _sequence(sizes)
        width = tensor * pipeline * data * sequence * (sizes.get("cfg_parallel_size") or 1)
    else:
        width, conflict = tensor * pipeline * (sizes.get("data_parallel_size_local") or data), None
    experts = sizes.get("enable_expert_parallel")
    if not (diffusion and sizes.get("use_hsdp")):
        return Parallelism(width, width if experts else tensor * pipeline, tensor, conflict)
    if experts or tensor * pipeline * data > 1:
        conflict = "use_hsdp excludes tensor, pipeline, data and expert parallelism; remove it or them"
    sharded = _hsdp(sizes, width)
    return sharded._replace(conflict=conflict or sharded.conflict)


def _sequence(sizes: Json) -> tuple[int, str | None]:
    ulysses, ring, allgather = (sizes.get(key) or 1 for key in SEQUENCE_DEGREES)
    size = allgather if allgather > 1 else ulysses * ring
    if allgather > 1 and ulysses * ring > 1:
        return size, "allgather_degree excludes ulysses_degree and ring_degree; keep one kind"
    if (written := sizes.get("sequence_parallel_size") or size) != size:
        return size, f"sequence_parallel_size is {written}, but its degrees make {size}; set ulysses_degree"
    return size, None


def _hsdp(sizes: Json, others: int) -> Parallelism:
    """HSDP spreads over the devices that the other sizes take. Alone, it decides their number."""
    copies, shards = sizes.get("hsdp_replicate_size") or 1, sizes.get("hsdp_shard_size", -1)
    if shards < 1:
        if shards == 0 or others == 1 or others % copies:
            return Parallelism(others, 1, 1, "use_hsdp cannot work out its shards here; set hsdp_shard_size")
        shards = others // copies
    if others not in (1, copies * shards):
        conflict = f"HSDP takes {copies * shards} devices and the other sizes {others}; make them equal"
        return Parallelism(others, shards, 1, conflict)
    return Parallelism(copies * shards, shards, 1)
