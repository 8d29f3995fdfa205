"""Chat completions. Text completions use the same sampling fields and response envelope.

Modules, from the top layer down:

- `route`: the handler of `/v1/chat/completions`.
- `media`: loads the images, audio and video in a conversation.
- `stage_params`: the parameters that each stage gets.
- `deltas`: converts chunks to deltas, and joins deltas into a message.
- `text_response`: the envelope, finish reasons and usage of a response.
- `protocol`: the request model.
- `conversation`: the models of messages and their content parts.
- `schemas`: the models of tools and response formats.
- `generation`: the sampling and streaming fields.
"""
