"""Processors, which adapt one stage's output to the next stage's model, and helpers for writing them.

Modules, from the top layer down:

- `registry`: imports, checks and runs a stage's processors.
- `orpheus`: the built-in processors for Orpheus.
- `rewriting`: the built-in prompt builder that asks for a longer image prompt.
- `contract`: the decorators of the three kinds of processor, and their `Context`.
- `transcripts`: fills transcripts and files into a conversation.
- `codes`: normalizes the shapes of codec frames and token ids.
- `spoken`: splits a text stream into sentences without markup, for speech.
- `sentences`: splits a text stream into sentences.
- `english`: text normalization for English: prices, dates, units and symbols as words.
- `normalization`: text normalization for every language: markup, LaTeX and Unicode.
"""

from omnistage_runtime.processors.contract import Context, Model, chunks, payload, prompt, repeatable

__all__ = ["Context", "Model", "chunks", "payload", "prompt", "repeatable"]
