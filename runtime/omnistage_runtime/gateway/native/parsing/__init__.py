"""Reads and validates request bodies, in bounded memory and without blocking the event loop.

Modules, from the top layer down:

- `forms`: request models that accept a form or JSON, with uploaded files or URLs.
- `bodies`: the route class that reads a body within its limits.
- `request_model`: the base class of the request models.
- `no_effect`: the fields that are accepted and ignored.
- `json_parser`: parses JSON.
- `form_parser`: parses multipart and urlencoded forms.
- `long_text`: builds long strings from pieces.
"""
