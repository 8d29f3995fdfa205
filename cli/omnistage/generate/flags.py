"""Reads from the command line the request settings that apply to every prompt."""

import argparse
import json

from omnistage.errors import INVALID, CommandError
from omnistage.generate import tasks
from omnistage_api import Json


def settings(options: argparse.Namespace) -> Json:
    """Return the settings that are given. A setting's own flag overrides `--set`."""
    values = dict(map(_parse_assignment, options.set))
    for name in tasks.FLAG_SETTINGS:
        value = getattr(options, name, None)
        if value is not None:
            values[name] = value
    return {name: value for name, value in values.items() if value is not None}


def _parse_assignment(text: str) -> tuple[str, object]:
    """Split `FIELD=VALUE`. The value is read as JSON if it is valid JSON, and otherwise as a string."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise CommandError(f"--set: {text!r} is not FIELD=VALUE, such as top_p=0.9", INVALID)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
