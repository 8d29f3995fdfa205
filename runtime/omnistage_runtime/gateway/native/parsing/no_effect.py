"""The table of request fields that cannot change the result, and so are accepted and dropped.

Clients send fields that were meant for OpenAI, vLLM or another server. Each table below is for one kind of
JSON object or form. It maps a field to the values at which the field has no effect. At any other value the
request is rejected, as it is for a field that neither the table nor the route knows.
"""

import json
from collections.abc import Mapping
from typing import Any

Table = Mapping[str, tuple[Any, ...]]

ANY: tuple[Any, ...] = ()
"""Stands for all values in a table: the field has no effect at any value."""

BLANK_IS_A_VALUE = frozenset(
    {"text", "refusal", "reasoning", "reasoning_content", "tool_call_id", "description"}
    | {"negative_prompt", "system_prompt"}
)
"""The fields in which an empty string is a value. In any other optional field, it means "not set"."""

_MAX_FORM_VALUE = 32

# These fields label a request for a provider's records, or say how to schedule it and what to cache.
_REQUEST: Table = {
    "user": ANY,
    "safety_identifier": ANY,
    "metadata": ANY,
    "store": ANY,
    "chat_id": ANY,
    "session_id": ANY,
    "service_tier": ANY,
    "priority": ANY,
    "keep_alive": ANY,
    "cache_control": ANY,
    "cache_prompt": ANY,
    "prompt_cache_key": ANY,
    "prompt_cache_options": ANY,
    "prompt_cache_retention": ANY,
    "extra_body": ({},),
}

SAMPLING: Table = {
    "detokenize": (True,),
    "use_beam_search": (False,),
    "length_penalty": (1,),
    "spaces_between_special_tokens": (True,),
}
_GENERATION: Table = {**_REQUEST, **SAMPLING, "best_of": (1,), "return_token_ids": (False,)}
COMPLETION: Table = {**_GENERATION, "suffix": ("",), "add_special_tokens": (True,)}
CHAT: Table = {
    **_GENERATION,
    "prediction": ANY,
    "verbosity": ("medium",),
    "function_call": ("none", "auto"),
    "include_reasoning": (True,),
    "echo": (False,),
    "add_special_tokens": (False,),
}
STREAM_OPTIONS: Table = {"include_obfuscation": ANY, "continuous_usage_stats": (False,)}

# Cache hints, and fields that client libraries add to a response and later send back as history.
CHAT_ITEM: Table = {
    "cache_control": ANY,
    "prompt_cache_breakpoint": ANY,
    "provider_specific_fields": ANY,
    "extra_content": ANY,
}
MESSAGE: Table = {
    **CHAT_ITEM,
    "id": ANY,
    "metadata": ANY,
    "audio": ANY,
    "annotations": ANY,
    "parsed": ANY,
}
PART: Table = {**CHAT_ITEM, "id": ANY, "uuid": ANY, "annotations": ANY}
TOOL_CALL: Table = {**CHAT_ITEM, "index": ANY}
CALLED_FUNCTION: Table = {"parsed_arguments": ANY}
# The format is read from the data itself.
MEDIA: Table = {"format": ANY}

SPEECH: Table = {
    **_REQUEST,
    # These two choose how the work is split, which does not change the audio.
    "initial_codec_chunk_frames": ANY,
    "non_streaming_mode": ANY,
    "instructions": ("",),
    "task_type": ("CustomVoice",),
    "x_vector_only_mode": (False,),
    "word_timestamps": (False,),
    "extra_params": ({},),
}

TRANSCRIPTION: Table = {
    **_REQUEST,
    # Silence is always skipped, and a stream's last event always has the usage.
    "vad_filter": ANY,
    "stream_include_usage": ANY,
    "stream_continuous_usage_stats": (False,),
    "chunking_strategy": ("auto",),
    "word_timestamps": (False,),
    "use_beam_search": (False,),
    "n": (1,),
    "length_penalty": (1,),
    "repetition_penalty": (1,),
    "frequency_penalty": (0,),
    "presence_penalty": (0,),
    "top_p": (1,),
}

IMAGE: Table = {
    **_REQUEST,
    "background": ("auto", "opaque"),
    "moderation": ("auto", "low"),
    "quality": ("auto", "standard"),
    "response_format": ("b64_json",),
    "frame_count": (1,),
    "generator_device": ("cpu",),
    "vae_use_slicing": (False,),
    "vae_use_tiling": (False,),
}
IMAGE_EDIT: Table = {**IMAGE, "input_fidelity": ("low",)}
VIDEO: Table = {
    **_REQUEST,
    "num_outputs_per_prompt": (1,),
    "enable_frame_interpolation": (False,),
    "frame_interpolation_exp": (1,),
    "frame_interpolation_scale": (1,),
}


def matches(given: Any, values: tuple[Any, ...]) -> bool:
    """Return whether `given` is one of a table's `values`. A form writes them as `False` or `1.0`."""
    if values == ANY or given in values:
        return True
    if not isinstance(given, str) or len(given) > _MAX_FORM_VALUE:
        return False
    try:
        return json.loads(given.lower()) in values
    except ValueError:
        return False
