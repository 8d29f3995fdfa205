"""KV cache transfer: hands a request from one vLLM stage to the next, as in disaggregated prefill.

    worker ─buffer─▶ sender ═══ chunks, over the edge's connector ═══▶ receiver ─buffer─▶ worker

The sender yields these chunks, in this order:

1. The prompt: the tensor `prompt`, and in `meta["sampling"]` the parameters that the prompt builder set.
2. The sender's part of the completion, if it generates one: text, with `meta["token_ids"]`.
3. Either `meta["finish_reason"]`, if the completion has ended, or `meta["offer"]`. An offer holds the
   sender's cache `layout`, and a `failure` if there is no cache to send.
4. The cache of every token but the last, as the bytes of the tensor `kv`, rank after rank.

Modules, from the top layer down:

- `sender`: the prefill side, which computes the cache and sends it.
- `receiver`: the decode side, which loads the cache or recomputes it.
- `endpoint`: what both sides have: the configuration, the cache layout and the buffer pool.
- `connector`: vLLM's `KVConnector` plugin, which runs in its scheduler and workers. It is not an edge's
  connector, which is the transport between two stages.
- `blocks`: copies blocks out of and into a worker's paged cache.
- `buffers`: the host memory through which a cache passes between the stage and its workers.
- `metrics`: counts loaded and recomputed caches.
"""
