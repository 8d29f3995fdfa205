"""The media types of request and response bodies."""

from collections.abc import Mapping

JSON = "application/json"
EVENT_STREAM = "text/event-stream"
MULTIPART = "multipart/form-data"
URLENCODED = "application/x-www-form-urlencoded"


def from_headers(headers: Mapping[str, str]) -> str:
    """Return the Content-Type in lower case and without its parameters, or "" if there is none."""
    return headers.get("content-type", "").partition(";")[0].strip().lower()
