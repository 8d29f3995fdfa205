"""The metrics of KV cache transfers. Token counts are in vLLM's own `vllm:prompt_tokens_by_source`."""

from prometheus_client import Counter, Gauge

REASONS = ("mismatch", "too_large", "not_saved", "broken", "timeout", "not_loaded")

LOADED = Counter("omnistage_kv_loaded", "Requests whose KV cache arrived and was used.", ["stage"])
RECOMPUTED = Counter(
    "omnistage_kv_recomputed", "Requests whose KV cache could not be used, by reason.", ["stage", "reason"]
)
WAITING = Gauge("omnistage_kv_waiting_bytes", "Memory of caches that wait to be sent or loaded.", ["stage"])
