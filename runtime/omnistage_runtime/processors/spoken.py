"""What a voice should say of a text. Language models write Markdown and emoji, which it would spell out."""

import re
from collections.abc import AsyncIterable, AsyncIterator

from omnistage_runtime.processors import sentences

_PICTURES = "\U0001f000-\U0001faff\u2300-\u23ff\u25a0-\u27bf\u2b00-\u2bff"
_MODIFIERS = "\ufe0e\ufe0f\u20e3\U000e0020-\U000e007f"

# In order. A sentence may hold only one of a pair of marks, so each rule works on one mark alone.
_RULES = [
    (re.compile(pattern), replacement)
    for pattern, replacement in (
        (rf"[\ufeff\u00ad\u200b{_MODIFIERS}]", ""),
        (r"\x1b\[[\d;]*m", ""),  # A terminal's colours.
        (rf"[{_PICTURES}]\u200d?|[\s\x00-\x1f\x7f]|<br ?/?>", " "),
        (r"^\s*(?:```|~~~)[\w+#-]*$", ""),  # A code fence, with its language.
        (r"^\s*(?:(?:#{1,6}|[-*+\u2022]|>+|\[[ xX]\])\s+)+", ""),  # A heading, bullet, quote or check box.
        (r"""\]\((?:[^()\s]|\([^()\s]*\))*(?: "[^"]*")?\)|\[\^\w+\]:?""", ""),  # A link's target; a footnote.
        (r"!?\[|\]|<?https?://(?:www\.)?", " "),
        (r"^\s*\||\|\s*$", ""),  # A table's row.
        (r" \| ", ", "),
        (r"\\(?=[^\w\s])|`|~~", ""),
        # Emphasis, but not 2*(a+b), x**2, 2 * 3 or snake_case.
        (r"((?<=[0-9A-Za-z)])\*(?:(?=[0-9A-Za-z(])|\*(?=\d))|(?<=\S )\*(?= ))|\*+|\b_+|_+\b", r"\1"),
        (r"^\s*(\d{1,3})[.)](?= )", r"\1:"),  # An item's number, with a pause after it.
        (r"\s+(?=[.,!?]+(?:\s|$))", ""),
        (r"\s+", " "),
    )
]


async def split(pieces: AsyncIterable[str]) -> AsyncIterator[str]:
    """The sentences that have something to say, as plain words."""
    async for sentence in sentences.split(pieces):
        for pattern, replacement in _RULES:
            sentence = pattern.sub(replacement, sentence)
        if any(map(str.isalnum, sentence)):
            yield sentence.strip()
