"""Writes the catalogue from the installed vLLM-Omni: `make catalogue`."""

import json

from hack import upstream
from omnistage_api import Json, catalogue


def catalogue_text(content: Json) -> str:
    """Return JSON with a line for each pipeline and file, so that an upgrade's diff names what changed."""

    def section(value: object) -> str:
        if not isinstance(value, dict):
            return json.dumps(value)
        rows = (f"  {json.dumps(name)}: {json.dumps(item)}" for name, item in value.items())
        return "{\n" + ",\n".join(rows) + "\n }"

    return "{\n" + ",\n".join(f' "{key}": {section(value)}' for key, value in content.items()) + "\n}\n"


if __name__ == "__main__":
    catalogue.FILE.write_text(catalogue_text(upstream.read_config([])["catalogue"]))
