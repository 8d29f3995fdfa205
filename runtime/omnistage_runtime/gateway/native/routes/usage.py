"""The `usage` object of speech, transcription and image responses."""

from omnistage_api import Json


def token_usage(stage_metrics: list[Json]) -> Json:
    """Return the tokens that all stages together have read and generated."""
    input_tokens = sum(stage["input_tokens"] or 0 for stage in stage_metrics)
    output_tokens = sum(stage["output_tokens"] or 0 for stage in stage_metrics)
    return {
        "input_tokens": input_tokens,
        "output_tokens": output_tokens,
        "total_tokens": input_tokens + output_tokens,
    }
