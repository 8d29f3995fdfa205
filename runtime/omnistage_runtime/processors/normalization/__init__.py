"""Text normalization for speech: the steps that apply to every language.

Modules, from the top layer down:

- `markup`: the scanner's rules for HTML, SSML, entities, think blocks, code and LaTeX delimiters.
- `scanner`: replaces markup in a stream, with the same result however it is divided into chunks.
- `latex`: rewrites a formula as plain text with Unicode symbols.
- `markdown`: removes Markdown formatting from a sentence.
- `characters`: Unicode normalization of a sentence.
- `comparisons`: distinguishes the comparisons < and > from angle brackets.
- `rules`: tables of regular expressions with their replacements.
"""
