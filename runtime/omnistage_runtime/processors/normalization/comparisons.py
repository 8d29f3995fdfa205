"""Distinguishes "less than" and "greater than" from angle brackets, arrows and menu paths."""

_NOT_COMPARISONS = (
    r"(?<!\w)<++[^\s<>=\d][^\s<>]*+>++",  # <laugh>
    r"<++[^\s<>=\d][^<>]*+(?<!\s)>++(?!\w)",  # List<String>, <your name>
    r"<=?[-=]*>|[-=]>|<-(?![\d.])",
    r"(?<=\p{L}{2}) > (?=\p{Lu}\p{L})",  # Settings > Privacy
)

# Matches `<`, `>`, `<=` or `>=` where it is a comparison.
SYMBOL = rf"(?:(?:{'|'.join(_NOT_COMPARISONS)})(*SKIP)(*FAIL)|[<>]=?(?= ?[^\s.,]| ?\.\d))"
