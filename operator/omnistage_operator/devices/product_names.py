"""Parses and compares product names, whether a driver, a label or a person wrote them.

`NVIDIA-A100-SXM4-80GB` has the model `a100`, the form factor `sxm` and the size 80. Models are compared
whole, never by prefix.
"""

import functools
import re
from typing import NamedTuple

_MAKERS = {"amd", "huawei", "intel", "moore", "mthreads", "mtt", "nvidia", "threads"}
_BRANDS = {"arc", "ascend", "center", "core", "data", "geforce", "gpu", "instinct", "npu", "tensor", "tesla"}
_VARIANTS = {"hbm2", "hbm2e", "hbm3e", "hf", "mega", "mig", "oam", "shared", "vf", "vws"}
_IGNORED_WORDS = _MAKERS | _BRANDS | _VARIANTS
# Only the SXM H100 has HBM3 in its name, and nothing else in that name gives its form factor.
_FORMS = {"pcie": "pcie", "nvl": "nvl", "hbm3": "sxm"} | {f"sxm{n}": "sxm" for n in ("", *"234567")}

_WORD = re.compile(r"ascend|[^\W_]+", re.IGNORECASE)
# A dot on either side makes it part of a slice's profile, such as 1g.10gb.
_SIZE = re.compile(r"(?<![a-z0-9.])([0-9]{1,4}) ?gi?b?(?![a-z0-9.])", re.IGNORECASE)


class ParsedName(NamedTuple):
    """A product name, split into its model, its form factor and its size."""

    title: str
    """The model as it was written."""
    model: str
    """The model in lower case and without spaces, for comparing."""
    form: str | None
    size: int | None
    """In gigabytes."""


class CardNames(NamedTuple):
    """All the names of one kind of card. An empty set of forms means that it has only one form factor."""

    models: frozenset[str] = frozenset()
    forms: frozenset[str] = frozenset()
    sizes: frozenset[int] = frozenset()

    def matches(self, name: ParsedName) -> bool:
        """Return whether the name means this card. The name may leave out the form factor and the size."""
        return (
            name.model in self.models
            and (name.form is None or self.forms <= {name.form})
            and (name.size is None or name.size in self.sizes)
        )


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> ParsedName:
    """Return the parts of a product name. Words for the maker, the brand and the variant are dropped."""
    size = _SIZE.search(text)
    words = _WORD.findall(_SIZE.sub(" ", text))
    kept = [word for word in words if word.lower() not in _IGNORED_WORDS and word.lower() not in _FORMS]
    form = next((_FORMS[word.lower()] for word in words if word.lower() in _FORMS), None)
    return ParsedName(" ".join(kept), "".join(kept).lower(), form, int(size[1]) if size else None)


def is_form_or_size(word: str) -> bool:
    return word.lower() in _FORMS or bool(_SIZE.fullmatch(word))


def without_part(text: str, part: str) -> str | None:
    """Return the text without the name of a slice or partition, or None if that whole name is not in it."""
    pattern = r"[\W_]".join(map(re.escape, _WORD.findall(part)))
    rest, replacements = re.subn(rf"(?i)(?<![a-z0-9]){pattern}(?![a-z0-9])", " ", text, count=1)
    return rest if replacements else None
