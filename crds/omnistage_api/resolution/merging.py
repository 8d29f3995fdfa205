"""How a deploy file is laid over its `base_config`, by vLLM-Omni's rules. No argument is ever changed."""

from omnistage_api import Json, catalogue

# The keys of a stage whose mappings are merged. Any other is replaced whole.
MERGED_KEYS = frozenset(
    {
        "default_sampling_params",
        "default_pooling_params",
        "subtalker_sampling_params",
        "engine_extras",
        "engine_args",
    }
)


def deep(under: Json, over: Json) -> Json:
    return under | {
        key: deep(under[key], value)
        if isinstance(value, dict) and isinstance(under.get(key), dict)
        else value
        for key, value in over.items()
    }


def inherit(parent: Json, child: Json) -> Json:
    merged = _with_stages(parent, child)
    merged.pop("base_config", None)
    if "connectors" in parent and "connectors" in child:
        merged["connectors"] = deep(parent["connectors"], child["connectors"])
    if "platforms" in parent and "platforms" in child:
        merged["platforms"] = parent["platforms"] | {
            name: _with_stages(parent["platforms"].get(name, {}), overlay)
            for name, overlay in child["platforms"].items()
        }
    return merged


def with_shipped_base(values: Json, known: catalogue.Catalogue | None = None) -> Json:
    """The values laid over their `base_config`, which the catalogue must hold."""
    if "base_config" not in values:
        return values
    base = (known or catalogue.current()).files[values["base_config"]]
    return inherit(with_shipped_base(base.values, known), values)


def _with_stages(parent: Json, child: Json) -> Json:
    if "stages" not in parent or "stages" not in child:
        return parent | child
    stages = {stage["stage_id"]: stage for stage in parent["stages"]}
    for stage in child["stages"]:
        inherited = stages.get(stage["stage_id"], {})
        merged = deep(inherited, {key: stage[key] for key in stage if key in MERGED_KEYS})
        stages[stage["stage_id"]] = merged | {key: stage[key] for key in stage if key not in MERGED_KEYS}
    return parent | child | {"stages": list(stages.values())}
