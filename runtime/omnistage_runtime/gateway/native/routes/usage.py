from omnistage_api import Json


def token_usage(stages: list[Json]) -> Json:
    counts = {key: sum(stage[key] or 0 for stage in stages) for key in ("input_tokens", "output_tokens")}
    return counts | {"total_tokens": sum(counts.values())}
