"""Hands a request from one vLLM stage to the next, together with its KV cache.

    worker ─parcel─▶ sender ═══ chunks, over the edge's connector ═══▶ receiver ─parcel─▶ worker

The chunks, in order:

1. The prompt: the tensor `prompt`, and in `meta["sampling"]` what its builder asked for.
2. The sender's part of the answer, if it makes one: text, with `meta["token_ids"]`.
3. Either `meta["finish_reason"]`, if the answer is over, or `meta["offer"]`: the sender's `layout`, and a
   `failure` if it has no cache to give.
4. The cache of every token but the last, as the bytes of the tensor `kv`, rank after rank.
"""
