"""The engine `vllm`, which runs a model on vLLM's `AsyncLLM`. It has one class for each input type.

Modules, from the top layer down:

- `chat`: the engine for chat and text completions (input type `messages`).
- `transcription`: the engine for speech to text, such as Whisper (`audio`).
- `tokens`: the engine that generates another model's input tokens, as Orpheus does (`text`).
- `rewriter`: the engine that rewrites the prompt of an image or a video (`prompt`).
- `kv_transfer`: disaggregated prefill: hands a request to the next stage together with its KV cache.
- `rendering`: applies the chat template, and sets up tools and structured outputs.
- `parsing`: extracts reasoning and tool calls from generated text.
- `media`: passes a conversation's images, videos and audio to vLLM.
- `choices`: `n` choices for one request, and `echo`.
- `continuation`: resumes a completion that another replica began.
- `base`: what the engines share: sampling parameters, tokenization and generation.
- `startup`: validates the engine arguments, downloads the model and starts `AsyncLLM`.
- `output_chunks`: converts vLLM's outputs to chunks.
- `request_errors`: converts vLLM's errors to errors for the client.
- `audio_windows`: splits a recording into windows.
- `whisper`: Whisper's special tokens, for timestamps and for the request's `prompt` (called the hint).
"""
