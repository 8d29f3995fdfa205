"""`omnistage examples`: lists or prints the manifests of the repository's deploy/ folder."""

import argparse
import itertools
import re
from pathlib import Path

from omnistage.errors import INVALID, CommandError

_PACKAGE = Path(__file__).parent
# A wheel carries the folder inside this package. An editable install has it where the repository does.
_FOLDERS = (_PACKAGE / "deploy", _PACKAGE.parent.parent / "deploy")
_SENTENCE_END = re.compile(r"\.(?:\s|$)|\n(?=[A-Z])")


def examples(options: argparse.Namespace) -> None:
    texts = _texts()
    if options.name is None:
        width = max(map(len, texts))
        for name, text in texts.items():
            print(f"{name:{width}}  {_summary(text)}")
        return
    name = options.name.removesuffix(".yaml")
    if name not in texts:
        raise CommandError(f"There is no example {options.name!r}. Choose from: {', '.join(texts)}.", INVALID)
    print(texts[name], end="")


def _texts() -> dict[str, str]:
    """Return the text of each example, by name."""
    for folder in _FOLDERS:
        if files := sorted(folder.glob("*.yaml"), key=lambda file: file.stem):
            return {file.stem: file.read_text(encoding="utf-8") for file in files}
    raise CommandError(f"This installation has no examples in {_FOLDERS[0]}; install omnistage again.")


def _summary(text: str) -> str:
    """Return the first sentence of the comment at the top of a manifest."""
    comment = itertools.takewhile(lambda line: line.startswith("# "), text.splitlines())
    first, *_ = _SENTENCE_END.split("\n".join(line[2:] for line in comment))
    return first.replace("\n", " ")
