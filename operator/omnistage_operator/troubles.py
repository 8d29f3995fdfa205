"""Something that keeps a pipeline from serving: a reason for programs, and a sentence for people."""

from typing import NamedTuple

from omnistage_api.status import Reason

_MAX_QUOTE = 400


class Trouble(NamedTuple):
    reason: Reason
    message: str


def quote(text: str, keep_start: bool = False) -> str:
    """Another program's words on one line, as a sentence. Of a long text, such as a log, the end is kept."""
    line = " ".join(text.split()).rstrip(".")
    if len(line) <= _MAX_QUOTE:
        return f"{line}."
    return f"{line[:_MAX_QUOTE]}..." if keep_start else f"...{line[-_MAX_QUOTE:]}."


def create_refused(what: str, message: str) -> Trouble:
    if "exceeded quota" in message or "failed quota" in message:
        remedy = "Raise the quota, change the resources, or delete pods that count against it."
        return Trouble(Reason.QUOTA_EXCEEDED, f"A ResourceQuota refused {what}: {quote(message)} {remedy}")
    return Trouble(Reason.CREATE_REFUSED, f"The API server refused {what}: {quote(message)}")
