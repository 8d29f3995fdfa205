"""Finds the URLs and paths in a client's request that a cell must not open.

vLLM-Omni opens them in many places. Its routes and models each have fields of their own, and free-form
arguments reach a model unchecked. So every string in a request is checked, except those known to be text.
"""

import json
import os
import re
from collections.abc import Sequence

from yarl import URL

from omnistage_runtime import media_hosts

_MEDIA_FIELDS = re.compile(
    r"(url|images?|audio|video|(image|audio|video)_url|(mask|reference)_image|ref_audio(_2)?)(\[\])?"
)
"""Fields whose URL the API server itself fetches. It follows no redirect, but a model's own code might."""
_PATH_FIELDS = re.compile(r"(.*_)?(paths?|dirs?)|.*_file|lora_request")
"""Fields for a path. Any value is rejected, because it may be a hub id, which vLLM would download."""
_FREE_FORM_FIELDS = re.compile(r"extra(_.*)?|additional_information|sampling_params(_list)?|vllm_xargs")
"""Fields whose contents go to a model's own code."""
_TEXT_FIELDS = re.compile(
    r"texts?|text_[12]|.*_text|(negative_|positive_|(.*_)?system_)?prompt(_[23])?|(tts_)?instruct(ions?)?"
    r"|lyrics|stop"
)
"""Fields that are text wherever they occur."""
_API_TEXT_FIELDS = re.compile(
    r"model|input|content|output|arguments|system|user|suffix|quer(y|ies)|documents|items|data_[12]"
    r"|reasoning(_content)?|thinking|refusal|stop_sequences|bad_words|consent|speaker_description"
    r"|transcript|token|uuid|cache_salt|prompt_cache_key"
)
"""Fields that are text in the APIs' own schemas. Inside a free-form field these names could mean anything."""
_OPAQUE_FIELDS = re.compile(
    r"tools|functions|tool_calls|function_call|response_format|structured_outputs|schema"
    r"|metadata|annotations|citations"
)
"""Fields for the client's own data, which is at most shown to a model as text."""

# Field names are cut to this length. A name is matched again for each item of its list, so a long name would
# make the work quadratic.
_NAME_CHARACTERS = 100

_URL = re.compile(r"[^\s/]{1,256}:/|(file|https?|concat):\S", re.IGNORECASE)
# An http(s) URL whose user and host have only ordinary characters. With any other character, URL parsers
# disagree on which host the URL names.
_PLAIN_HTTP_URL = re.compile(r"https?://([\w.~%:-]+@)?[\w.:\[\]-]+([/?#]|\Z)", re.ASCII | re.IGNORECASE)
_PARENT = re.compile(r"(\A|/)\.\.(/|\Z)")
_HOME = re.compile(r"~[\w-]*/")
_FIRST_COMPONENT = re.compile(r"(?:\.?/)*+([^/\0]{1,255})(/|\0|\Z)")
_BLANKS = "".join(map(chr, range(ord(" ") + 1)))


class ForbiddenReferenceError(Exception):
    """A request names a path, or a URL that is not allowed."""

    def __init__(self, field: str, cause: str) -> None:
        super().__init__(f"The field {field!r} {cause}. Send the file itself, as a data URL or an upload.")
        self.field = field


def check(value: object, hosts: Sequence[str], field: str = "", free_form: bool = False) -> None:
    """Raise ForbiddenReferenceError for the first forbidden reference in a decoded request, or a part of one.

    `hosts` is `spec.gateway.mediaHosts`. Raise RecursionError for a request that is nested too deeply.
    """
    if isinstance(value, str):
        _check_text(value, hosts, field, free_form)
    elif isinstance(value, list):
        for item in value:
            if not isinstance(item, int | float):
                check(item, hosts, field, free_form)
    elif isinstance(value, dict):
        for key, item in value.items():
            name = key.decode(errors="replace") if isinstance(key, bytes) else str(key)
            name = name[:_NAME_CHARACTERS]
            if free_form or not _is_opaque(name, field, value.get("type")):
                check(item, hosts, name, free_form or bool(_FREE_FORM_FIELDS.fullmatch(name)))


def _is_opaque(name: str, parent: str, parent_type: object) -> bool:
    """Return whether the field `name` holds the client's own data, which need not be checked.

    `parent` is the name of the field that holds the enclosing object, and `parent_type` is that object's
    `type`.
    """
    if parent == "content" and parent_type == "tool_use" and name == "input":
        return True
    # The `content` of a document to be scored may have media.
    if parent in ("document", "documents") and name != "content":
        return True
    return bool(_OPAQUE_FIELDS.fullmatch(name))


def _check_text(text: str, hosts: Sequence[str], field: str, free_form: bool) -> None:
    if _TEXT_FIELDS.fullmatch(field) or (not free_form and _API_TEXT_FIELDS.fullmatch(field)):
        return
    # URL parsers drop these characters.
    stripped = text.strip(_BLANKS).strip().replace("\t", "").replace("\r", "").replace("\n", "")
    if not stripped:
        return
    if (decoded := _embedded_json(text)) is not None:
        check(decoded, hosts, field, free_form)
    elif stripped[:5].lower() == "data:" and ".." not in stripped:
        return
    elif _PATH_FIELDS.fullmatch(field):
        raise ForbiddenReferenceError(field, "names a path, and a client may name none")
    # Some models pass a media field to FFmpeg, whose URLs need a colon but no slash. So in a media field, any
    # text with a colon counts as a URL. Base64 has no colon.
    elif _URL.match(stripped) or (":" in stripped and _MEDIA_FIELDS.fullmatch(field)):
        _check_url(text, hosts, field, free_form)
    elif _is_path(stripped):
        raise ForbiddenReferenceError(field, "names a path, and a client may name none")


def _embedded_json(text: str) -> object:
    """Return the JSON in a string, or None. Forms and some models' arguments carry objects that way."""
    if not text.lstrip().startswith(("{", "[", '"')):
        return None
    try:
        return json.loads(text)
    except ValueError:
        return None


def _check_url(text: str, hosts: Sequence[str], field: str, free_form: bool) -> None:
    if free_form or not _MEDIA_FIELDS.fullmatch(field):
        raise ForbiddenReferenceError(field, "holds a URL, and a cell fetches none from there")
    try:
        url = URL(text, encoded=True) if _PLAIN_HTTP_URL.match(text) else None
        allowed = url is not None and media_hosts.allows(hosts, url)
    except ValueError:
        url = None
    if url is None:
        raise ForbiddenReferenceError(field, "is not a data, http or https URL")
    if not allowed:
        host = url.raw_authority.rpartition("@")[2][:260]
        raise ForbiddenReferenceError(field, f"names {host!r}, which is not in spec.gateway.mediaHosts")


def _is_path(text: str) -> bool:
    """Return whether a model could open the text as a path.

    Base64 may begin with a slash, so text counts as a path only if its first component exists. The other
    components are never looked up. A plain word, such as a voice's name, is not a path even if the working
    directory has a folder of that name.
    """
    if _HOME.match(text) or (".." in text and _PARENT.search(text)):
        return True
    first = _FIRST_COMPONENT.match(text)
    if not first or not ("/" in text or "." in text):
        return False
    return os.path.lexists(f"/{first[1]}" if text.startswith("/") else first[1])
