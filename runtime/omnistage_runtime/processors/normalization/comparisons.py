"""Tells the signs for "less than" and "greater than" from angle brackets, arrows and paths through a menu."""

_NOT_SIGNS = (
    r"(?<!\w)<++[^\s<>=\d][^\s<>]*+>++",  # <laugh>
    r"<++[^\s<>=\d][^<>]*+(?<!\s)>++(?!\w)",  # List<String>, <your name>
    r"<=?[-=]*>|[-=]>|<-(?![\d.])",
    r"(?<=\p{L}{2}) > (?=\p{Lu}\p{L})",  # Settings > Privacy
)

# Matches `<`, `>`, `<=` or `>=` where it compares.
SIGN = rf"(?:(?:{'|'.join(_NOT_SIGNS)})(*SKIP)(*FAIL)|[<>]=?(?= ?[^\s.,]| ?\.\d))"
