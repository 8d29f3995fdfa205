"""One reading of a product's name, whether a driver, a label or a person wrote it.

`NVIDIA-A100-SXM4-80GB` is the model `a100` in a form and a size. Models are compared whole, never by prefix.
"""

import functools
import re
from typing import NamedTuple

_MAKERS = {"amd", "huawei", "intel", "moore", "mthreads", "mtt", "nvidia", "threads"}
_BRANDS = {"arc", "ascend", "center", "core", "data", "geforce", "gpu", "instinct", "npu", "tensor", "tesla"}
_TRIMS = {"hbm2", "hbm2e", "hbm3e", "hf", "mega", "mig", "oam", "shared", "vf", "vws"}
_NOISE = _MAKERS | _BRANDS | _TRIMS
# Only the SXM H100 has HBM3 in its name, and nothing else there tells its form.
_FORMS = {"pcie": "pcie", "nvl": "nvl", "hbm3": "sxm"} | {f"sxm{n}": "sxm" for n in ("", *"234567")}

_WORD = re.compile(r"ascend|[^\W_]+", re.IGNORECASE)
# A dot on either side makes it part of a slice's profile, such as 1g.10gb.
_SIZE = re.compile(r"(?<![a-z0-9.])([0-9]{1,4}) ?gi?b?(?![a-z0-9.])", re.IGNORECASE)


class ParsedName(NamedTuple):
    title: str
    """The model as it was written."""
    model: str
    form: str | None
    size: int | None


class CardNames(NamedTuple):
    """All that a kind of card may be called. An empty set of forms means that it comes in only one."""

    models: frozenset[str] = frozenset()
    forms: frozenset[str] = frozenset()
    sizes: frozenset[int] = frozenset()

    def answers_to(self, name: ParsedName) -> bool:
        return (
            name.model in self.models
            and (name.form is None or self.forms <= {name.form})
            and (name.size is None or name.size in self.sizes)
        )


@functools.lru_cache(maxsize=4096)
def parse(text: str) -> ParsedName:
    size = _SIZE.search(text)
    words = _WORD.findall(_SIZE.sub(" ", text))
    kept = [word for word in words if word.lower() not in _NOISE and word.lower() not in _FORMS]
    form = next((_FORMS[word.lower()] for word in words if word.lower() in _FORMS), None)
    return ParsedName(" ".join(kept), "".join(kept).lower(), form, int(size[1]) if size else None)


def is_detail(word: str) -> bool:
    """Whether it gives a form or a size."""
    return word.lower() in _FORMS or bool(_SIZE.fullmatch(word))


def without(text: str, part: str) -> str | None:
    """The text less a slice's or partition's name, or None if it does not hold that name whole."""
    pattern = r"[\W_]".join(map(re.escape, _WORD.findall(part)))
    rest, found = re.subn(rf"(?i)(?<![a-z0-9]){pattern}(?![a-z0-9])", " ", text, count=1)
    return rest if found else None
