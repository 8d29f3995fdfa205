"""`Issue`, which is a reason for programs with a message for people, and helpers for the messages."""

import re
from collections.abc import Sequence
from typing import NamedTuple

from omnistage_api import secret_patterns
from omnistage_api.v1alpha1.status import Reason

_MAX_QUOTE = 400
_LOG_COMMAND = re.compile(r" See `kubectl logs [^`]*`\.")
_LIMIT_RANGE = re.compile(r"(?:usage|limit to request ratio) per (?:Container|Pod) is")
_ABOVE_LIMIT = re.compile(r"must be less than or equal to \S+ limit")
# OpenShift lists every SecurityContextConstraints that the account may not use, around the cause.
_UNUSABLE_SCC = re.compile(r'provider "?[\w.-]+"?: Forbidden: not usable by user or serviceaccount(?:, )?')


class Issue(NamedTuple):
    """One cause of an unhealthy pipeline, with its remedy in the message."""

    reason: Reason
    message: str


def quote(text: str, keep_start: bool = False) -> str:
    """Return another program's text as a sentence on one line, with secrets masked.

    A long text, such as a log, is cut to its end, or with `keep_start` to its start.
    """
    line = " ".join(secret_patterns.mask_text(text).split()).rstrip(".")
    if len(line) <= _MAX_QUOTE:
        return f"{line}."
    return f"{line[:_MAX_QUOTE]}..." if keep_start else f"...{line[-_MAX_QUOTE:]}."


def join_words(words: Sequence[str]) -> str:
    """Return the words as a list in a sentence: "a", "a and b", or "a, b and c"."""
    if len(words) < 2:
        return "".join(words)
    return f"{', '.join(words[:-1])} and {words[-1]}"


def without_log_command(message: str) -> str:
    """Return the message without its `kubectl logs` command, for a pod that is being deleted."""
    return _LOG_COMMAND.sub("", message)


def is_secret_missing(cause: str) -> bool:
    """Return whether a kubelet's message says that a Secret, or a key in one, does not exist."""
    return bool(re.search(r'secrets? "[^"]+" not found|find key .* in Secret|non-existent secret key', cause))


def cannot_start(pod: str, cause: str) -> Issue:
    """Return the issue of a pod that the kubelet cannot start."""
    message = f"The pod {pod} cannot start: {quote(cause)}"
    if is_secret_missing(cause):
        return Issue(Reason.SECRET_MISSING, f"{message} Create it in the pipeline's namespace.")
    return Issue(Reason.POD_FAILED, message)


def waiting_for_capacity(stages: Sequence[str]) -> Issue:
    """Return the issue of a rollout that could continue only by stopping these stages."""
    return Issue(
        Reason.WAITING_FOR_ROOM,
        f"The change waits: its pods fit only in place of the last ready replica of {join_words(stages)}, "
        "which would stop serving. Free a device, or set spec.rollout.whenNoRoom: Replace to accept the "
        "downtime.",
    )


def create_rejected(what: str, message: str) -> Issue:
    """Return the issue of an object that the API server rejected, naming the admission check if known."""
    if "exceeded quota" in message or "failed quota" in message:
        remedy = "Raise the quota, change the resources, or delete pods that count against it."
        return Issue(Reason.QUOTA_EXCEEDED, f"A ResourceQuota rejected {what}: {quote(message)} {remedy}")
    check, remedy = _admission_check(message)
    cause = quote(_UNUSABLE_SCC.sub("", message), keep_start=bool(remedy))
    return Issue(Reason.CREATE_REFUSED, f"{check} rejected {what}: {cause} {remedy}".strip())


def _admission_check(message: str) -> tuple[str, str]:
    """Return which admission check wrote the message, and the remedy. A LimitRange does not name itself."""
    if _LIMIT_RANGE.search(message):
        return "A LimitRange", "Change the pod's resources, or the namespace's LimitRange."
    if _ABOVE_LIMIT.search(message):
        return "The API server", (
            "A limit that the manifest does not set is the default of the namespace's LimitRange. "
            "Set a limit of at least the request."
        )
    if "violates PodSecurity" in message:
        return "Pod Security admission", (
            "Change the pod template, or the namespace's label pod-security.kubernetes.io/enforce."
        )
    if "security context constraint" in message:
        return "OpenShift's SecurityContextConstraints (SCC) admission", (
            "Change the pod template, or let the pod's service account use an SCC that allows it."
        )
    return "The API server", ""
