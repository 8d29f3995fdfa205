"""Removes Markdown formatting from a sentence.

A sentence may hold only one of a pair of delimiters, such as `**`, so each rule matches a single delimiter.
"""

from omnistage_runtime.processors.normalization.rules import RewriteRules

# A star that multiplies or raises to a power: 2*(a+b), x**2, 2 * 3, 2 ** 3.
_OPERATOR = r"(?<=[0-9A-Za-z)])\*(?:(?=[0-9A-Za-z(])|\*(?=\d))|(?<=\S )\*\*?(?= )"
_OPERATOR += r"|(?<=\d ?)\*(?=[-.]?\d)"  # 5*.5, 3 *4
# The key of a phone: "dial *67".
_KEY = r"(?<=\b(?i:dial|press) )\*(?=\d++(?!\*)|[.,]|$)"
# An underscore that starts an index: x_(n + 1), ∑_i.
_INDEX = r"(?<=\S)_(?=[(\u2212])|(?<=\p{Sm})_(?=\w)"

RULES = RewriteRules(
    (r"^\s*(?:(?:#{1,6}|[-*+\u2022]|>+|\[[ xX]\])\s+)+", ""),  # A heading, bullet, quote or check box.
    (r"^\s*\[[^\]]+\]: +https?://.*|\[\^\w+\]:?", ""),  # A link's definition; a footnote.
    (r"<(https?://[^\s<>]+)>", r"\1"),
    (r"\\(?=[^\w\s])|`|~~", ""),
    (r"!?\[|\]|https?://(?:www\.)?", " "),
    (r"^\s*\||\|\s*$", ""),  # A table's row.
    (r" +\| +", ", "),
    (rf"({_OPERATOR}|{_KEY}|{_INDEX})|\*+|\b_+|_+\b", r"\1"),  # Emphasis, but not snake_case.
    (r"^\s*(\d{1,3})[.)](?= )", r"\1:"),  # An item's number, with a pause after it.
    (r"\s+", " "),
    (r" (?=[.,!?]+(?: |$))", ""),
)
