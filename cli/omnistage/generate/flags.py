"""Gathers the settings that the command line gives for every prompt."""

import argparse
import json

from omnistage.errors import INVALID, CommandError
from omnistage.generate import tasks
from omnistage_api import Json


def settings(options: argparse.Namespace) -> Json:
    given = dict(map(_assignment, options.set)) | {
        name: value for name in tasks.SETTINGS if (value := getattr(options, name, None)) is not None
    }
    return {name: value for name, value in given.items() if value is not None}


def _assignment(text: str) -> tuple[str, object]:
    """The value is JSON where it can be, and otherwise a string."""
    name, equals, value = text.partition("=")
    if not name or not equals:
        raise CommandError(f"--set: {text!r} is not FIELD=VALUE, such as top_p=0.9", INVALID)
    try:
        return name, json.loads(value)
    except ValueError:
        return name, value
