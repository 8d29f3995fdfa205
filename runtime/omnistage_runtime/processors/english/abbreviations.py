"""Abbreviations of ordinary words that are written with a slash."""

from omnistage_runtime.processors.normalization.rules import RewriteRules

# The match must not be the end of a word, a path or another abbreviation, such as "b/w/".
_START = r"(?<![\w/.\\])"

RULES = RewriteRules(
    (rf"{_START}(?i:w/o(?:ut)?)(?![\w/])", "without"),
    # "w/ milk". After a number, a capital W means watts.
    (rf"{_START}(?:w|(?<!\d )W)/(?=\s|[,.;:!?)]*$)", "with"),
    # "w/milk", but not a ratio such as "w/h", a unit such as "100 w/channel", or a path.
    (rf"{_START}(?<!\d )w/(?=\p{{L}}{{3,}}+(?!/|\.\w))", "with "),
)
