"""Merges a deploy file with its `base_config`, by vLLM-Omni's rules. No function changes its arguments."""

from omnistage_api import Json, catalogue

MERGED_KEYS = frozenset(
    {
        "default_sampling_params",
        "default_pooling_params",
        "subtalker_sampling_params",
        "engine_extras",
        "engine_args",
    }
)
"""The keys of a stage whose mappings are merged. The value of any other key is replaced as a whole."""


def deep(base: Json, override: Json) -> Json:
    """Return `base` with `override` merged in. Mappings merge at any depth. Other values are replaced."""
    merged = dict(base)
    for key, value in override.items():
        if isinstance(value, dict) and isinstance(base.get(key), dict):
            merged[key] = deep(base[key], value)
        else:
            merged[key] = value
    return merged


def inherit(parent: Json, child: Json) -> Json:
    """Return the values of the deploy file `child`, whose `base_config` has the values `parent`."""
    merged = _merge_stages(parent, child)
    merged.pop("base_config", None)
    if "connectors" in parent and "connectors" in child:
        merged["connectors"] = deep(parent["connectors"], child["connectors"])
    if "platforms" in parent and "platforms" in child:
        merged["platforms"] = parent["platforms"] | {
            name: _merge_stages(parent["platforms"].get(name, {}), overlay)
            for name, overlay in child["platforms"].items()
        }
    return merged


def with_shipped_base(values: Json, known: catalogue.Catalogue | None = None) -> Json:
    """Return the values merged with their chain of `base_config` files, which must be in the catalogue."""
    if "base_config" not in values:
        return values
    base = (known or catalogue.current()).files[values["base_config"]]
    return inherit(with_shipped_base(base.values, known), values)


def stages_by_id(values: Json) -> dict[int, Json]:
    """Return the entries of `stages` in a deploy file or an overlay, by their `stage_id`."""
    return {entry["stage_id"]: entry for entry in values.get("stages", ())}


def _merge_stages(parent: Json, child: Json) -> Json:
    """Return `parent` updated with `child`, in which the entries of `stages` are merged by their id."""
    if "stages" not in parent or "stages" not in child:
        return parent | child
    stages = stages_by_id(parent)
    for stage in child["stages"]:
        to_merge = {key: value for key, value in stage.items() if key in MERGED_KEYS}
        to_replace = {key: value for key, value in stage.items() if key not in MERGED_KEYS}
        inherited = stages.get(stage["stage_id"], {})
        stages[stage["stage_id"]] = deep(inherited, to_merge) | to_replace
    return parent | child | {"stages": list(stages.values())}
