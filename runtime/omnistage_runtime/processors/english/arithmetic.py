"""Comparisons, operators, powers and scientific notation.

`NOTATION` runs before prices, ranges and units are read: it decides which hyphens subtract, and writes all
powers in one way. `WORDS` runs after them, and replaces the symbols with words.
"""

import math

import regex

from omnistage_runtime.processors.english import numbers
from omnistage_runtime.processors.english.numbers import END, NUMBER, START
from omnistage_runtime.processors.normalization import characters, comparisons
from omnistage_runtime.processors.normalization.rules import Match, RewriteRules, any_of

# After a number or a variable, these are read with "is", as in "x is less than 5".
_RELATIONS = {
    "<": "less than",
    ">": "greater than",
    "<=": "less than or equal to",
    "≤": "less than or equal to",
    "⩽": "less than or equal to",
    ">=": "greater than or equal to",
    "≥": "greater than or equal to",
    "⩾": "greater than or equal to",
    "≪": "much less than",
    "≫": "much greater than",
    "≠": "not equal to",
    "≈": "approximately",
    "≡": "equivalent to",
    "≅": "congruent to",
    "∝": "proportional to",
    "∈": "in",
    "∉": "not in",
    "⊂": "a subset of",
    "⊆": "a subset of or equal to",
    "⊥": "perpendicular to",
    "∥": "parallel to",
}
_OPERATORS = {
    "=": "equals",
    "\u2212": "minus",
    "\u00d7": "times",
    "÷": "divided by",
    "±": "plus or minus",
    "∓": "minus or plus",
    "√": "the square root of",
    "∛": "the cube root of",
    "∞": "infinity",
    "∑": "the sum of",
    "∏": "the product of",
    "∫": "the integral of",
    "∂": "partial",
    "\u222a": "union",
    "∩": "intersection",
    "∅": "the empty set",
    "∃": "there exists",
    "⇒": "implies",
    "⇔": "if and only if",
    "∴": "therefore",
    "∧": "and",
    "\u2228": "or",
    "¬": "not",
    "\u2032": "prime",
}
_FUNCTIONS = {
    "sin": "sine",
    "cos": "cosine",
    "tan": "tangent",
    "ln": "the natural log",
    "sqrt": "the square root",
}
_POWERS = {"2": "squared", "3": "cubed"}

_VARIABLE = r"(?<![\p{L}'\u2019])\p{L}(?![\p{L}'\u2019])"
_GROUP = r"\((?:[^()]|\([^()]*+\))*+\)"
_ARGUMENT = rf"(?:[-+\u2212]?(?:{NUMBER}|\p{{L}}++|∞)|{_GROUP})"
_OPERAND = rf"[-(√]*+[$€£]?(?:{NUMBER}\p{{Ll}}?|\p{{L}})(?![\p{{L}}'\u2019])[)%!]*+"
_ABBREVIATION = r"(?i:m/s|i/o|n/a)\b"
_OPERATOR = r"(?:[-+*/^=\u2212\u00d7÷<>≤≥≠≈]|[<>=!]=)"
_SIGNS = r"[+*^=\u2212\u00d7÷√]"
# Inside an expression, these hyphens do not subtract.
_RANGES = (
    rf"[=<>≤≥≈] ?{NUMBER}-{NUMBER}%?$",  # n = 10-20
    rf" [*\u00d7] {NUMBER}-{NUMBER}$|^{NUMBER}-{NUMBER} [*\u00d7] (?!.*=)",  # 3 * 8-12
    r"^10\^\d+-10\^\d+$",
)
_OPERAND_GROUP = rf"(?<=(?:{_SIGNS}| of) *){_GROUP}(?<=[^\p{{L}}]\p{{L}}?\))|{_GROUP}(?= ?[*^\u00d7÷])"
# After a dash, these words begin a remark, so the dash is not a minus.
_REMARK = r"(?i:an?|the|this|that|it|which|where|so|and|but|not|see|use|I|you|we)(?: \p{L}|['\u2019])"
# A star that is a key, a wildcard or a hidden letter.
_NOT_TIMES = r"\b(?i:(?:press|dial|select|the|with) \*|f\*ck|sh\*t)| \* (?i:to|for|from|key|is)\b"
_AFTER_OPERAND = regex.compile(r"(?<=(?:[\d)%\u2223]|(?<![\p{L}'\u2019])\p{L}) ?)")


def _expression(expression: Match) -> str:
    """Rewrite an expression's hyphens and slashes as minus and division, if it has other operators too."""
    text = expression[0]
    if not regex.search(r"[+*^=\u2212\u00d7÷<>≤≥≠≈]", text):
        return text
    text = regex.sub(rf"(?:{'|'.join(_RANGES)})(*SKIP)(*FAIL)|-", "\u2212", text)
    text = regex.sub(rf"{START}(?<!\^)(\d++)/(\d++){END}(?![/^])", "\\1\u2044\\2", text)
    return text.replace("/", "÷")


def _difference(statement: Match) -> str:
    """Mark the hyphen of "3 - 10 is -7" as a minus if that makes the statement true."""
    first, second, result = map(numbers.value, statement.captures("number"))
    if not math.isclose(first - second, -result if statement["negative"] else result):
        return statement[0]
    return statement[0].replace("-", "\u2212")


def _relation(sign: Match) -> str:
    verb = "is " if _AFTER_OPERAND.match(sign.string, sign.start()) else ""
    return f" {verb}{_RELATIONS[sign[0]]} "


def _power(power: Match) -> str:
    exponent = power["exponent"]
    if exponent in _POWERS:
        return f" {_POWERS[exponent]} "
    return f" to the power of {regex.sub('^-', 'minus ', exponent)} "


def _bounds(bounds: Match) -> str:
    name = _OPERATORS[bounds["sign"]].removesuffix(" of")
    lower = bounds["lower"].strip("()")
    if bounds["upper"]:
        return f"{name} from {lower} to {bounds['upper'].strip('()')} of"
    return f"{name} over {lower} of"


def _quantity(group: Match) -> str:
    """Rewrite parentheses around an operand so that a listener hears where they start and end."""
    inner = group[0][1:-1]
    if not regex.search(r"[+\u2212\u00d7÷*]", inner[1:]):
        return f" {inner} " if " " not in inner else f" {inner}, "
    return f" the quantity {inner}, "


NOTATION = RewriteRules(
    (r"\+/-|\+-(?= ?\d)", "±"),
    (r"(?<=[\w)])\*\*(?=\d)|(?<=[\w)]) \*\* (?=[\w(])", "^"),  # x**2
    # After a word, a superscript is a footnote.
    (
        rf"(?<=[\d)]|(?<!\p{{L}})\p{{L}}{{1,2}})[{characters.SUPERSCRIPTS}]++",
        lambda power: characters.exponent(power[0]),
    ),
    (r"[₀-₉]++", lambda index: f" {characters.exponent(index[0])[1:]} "),  # CO₂
    (r"\^\{([^{}]*+)\}", r"^(\1)"),  # x^{n+1}
    (r"\^\(([-\u2212]?\w++)\)", r"^\1"),  # x^(2)
    # 1e-5
    (
        rf"{START}(?<!#|\w-)({NUMBER})(?:e|E(?=[-+])|(?<=\.\d+)E)\+?([-\u2212]?)0*(\d{{1,3}}){END}(?!-\w)",
        "\\1 \u00d7 10^\\2\\3",
    ),
    # 2 x 10^3, 6 x 7 = 42
    (r"(?<=\d) ?x ?(?=10\^)|(?<=\d) x (?=\d[\d.,]* ?=)|(?<=\d)x(?=\d[\d.,]* ?=)", " \u00d7 "),
    (r"(?<=\d) x (?=\d[\d.,]* (?:is|equals) \d)", " \u00d7 "),  # 3 x 4 is 12
    (
        rf"{START}(?P<number>{NUMBER}) ?- ?(?P<number>{NUMBER}) (?:is|equals) "
        rf"(?P<negative>[-\u2212])?(?P<number>{NUMBER})",
        _difference,
    ),
    (rf"(?<=\w) - (?={_REMARK})(?=.*=|(?<==.*))", ", "),  # x = 5 - a good start
    # 9-4=5
    (rf"(?<![\w.]|\p{{L}}-)(?!{_ABBREVIATION}){_OPERAND}(?: ?{_OPERATOR} ?{_OPERAND})++", _expression),
    (r"(?<=\b(?i:what is|what['\u2019]s|calculate|compute) [\d.,]+ ?)-(?= ?\d)", "\u2212"),  # What is 7-2?
    # x - 1, 5 - y, n-1
    (r"(?<=\b[b-z]) - (?=\d|[a-z]\b)|(?<=[\d)]) - (?=\d*[b-z]\b|\()|(?<=\b[nk])-(?=\d\b)", " \u2212 "),
    # profit = revenue - cost
    (r"(?<=\p{L}) - (?=\(?(?:\d|\p{L}{2})[^,;:=]*=)|(?<==[^,;:]*\p{L}) - (?=[\w(])", " \u2212 "),
    (r"(?<=\d) x (?=\d)", " by "),  # 2 x 4
)

WORDS = RewriteRules(
    # A voice would read the variable as an article.
    (
        rf"(?<![\p{{L}}'\u2019])a(?=\)? ?(?:{_SIGNS}|[<>≤≥≠] ?\w\b))"
        rf"|(?<=(?:{_SIGNS}|[<>≤≥≠]) )a\b(?! \p{{L}}{{2}})",
        "A",
    ),
    (rf"(?P<sign>[∑∏∫])_(?P<lower>{_ARGUMENT})(?:\^(?P<upper>{_ARGUMENT}))?", _bounds),  # ∑_(i = 1)^n
    (r"\blim_\(([^()→]++)→([^()]++)\)", r"the limit as \1 approaches \2 of"),
    (r"\bP\((\w+) ?[|\u2223] ?(\w+)\)", r"P of \1 given \2"),
    (r"\u2223 ?([^\u2223]+?) ?\u2223", r"the absolute value of (\1)"),  # From LaTeX.
    (r"(?<![\w|])\|(\w(?: ?[-+\u2212] ?\w+)?)\|(?![\w|])", r"the absolute value of (\1)"),  # |x|
    (r"(?<=\d|\)|\b[nk])!(?= ?(?:[\u00d7÷]|= )| [=+])", " factorial"),  # 5! = 120
    (r"(?<=(?:[(\u00d7÷*]|factorial) *(?:\d+|[nk])|\))!(?=\))", " factorial"),  # But not "(I got 5!)".
    (r"(?<=\D ?| )!==?", "≠"),  # x != 0
    (r"(?<=\p{L}{2})(?<!\b(?:is|are|was|were|of|at|about|takes?)) ≈ ", " is approximately "),  # Pi ≈ 3.14
    (comparisons.SYMBOL, _relation),
    (any_of(sign for sign in _RELATIONS if not sign.isascii()), _relation),
    (r"(?<=\w) ?(?:->|=>|→) ?(?=[\w$€£])", " to "),
    (r"(?<=\p{L}{2}) > (?=\p{Lu})", ", "),  # Settings > Privacy
    (r"(?<=\d)(?:~| ~ )(?=\d)", " to "),  # 5~10
    (r"(?<![\w/])~ ?(?=\.?\d)", "about "),  # ~20
    # 2 * 3, a*b
    (
        rf"(?:{_NOT_TIMES})(*SKIP)(*FAIL)"
        r"|(?<=[\w)]) ?[*·⋅] ?(?=[-\u2212.]?[\d(])(?<!\p{L}{2} · )|(?<=[\w)])(?:[*⋅]| [*⋅] )(?=\w)",
        " \u00d7 ",
    ),
    (r"(?:(?<=\d)|(?<=\)) ?)(?=\(\w+ ?[+\u2212] ?\w+\))", "\u00d7"),  # 2(x + 1)
    # sin x
    (
        rf"\b({any_of(_FUNCTIONS)})(?= ?\(| {_VARIABLE}(?<![aAI]))",
        lambda function: f"{_FUNCTIONS[function[1]]} of ",
    ),
    (r"(?<=\b(?:[fgh]\u2032?|log|exp))(?=\()", " of "),  # f(x)
    # Twice, for a group inside a group.
    *[(_OPERAND_GROUP, _quantity)] * 2,
    (rf"(?<=[\w)], *|[\w)] ?)\^ *(?P<exponent>{_ARGUMENT})", _power),
    (rf"(?<={_VARIABLE}|\blog)_(?=\d|\p{{L}}\b|\()", " sub "),  # x_1
    (r"(?<=[\w)] ?)==+(?= ?[\w(\"'-])", "="),  # x == 5
    (r"(?<=(?:^|[\s(=]))-(?=\.?\d|[b-z]\b)", "\u2212"),  # -5
    (r"(?<=\p{L}) - (?=\d)", ", "),  # A voice would skip this dash.
    (r"(?<![\w.])\.(?=\d)", "0."),  # .5
    (r"(?<=\d ?)\u2032", "'"),  # After a digit, this means minutes of arc, and not "prime".
    # Every other symbol, apart from a line such as =====.
    (r"==++(*SKIP)(*FAIL)|!=(*SKIP)(*FAIL)|" + any_of(_OPERATORS), lambda sign: f" {_OPERATORS[sign[0]]} "),
    (r"(?<=[\w),] *)\+(?= ?[\w(])(?<!\+\+)", " plus "),  # But not C++.
    (r" +(?=[,.;:!?)](?:\W|$))|(?<=\() +", ""),  # Spaces and commas that the rules above have left.
    (r",(?=[,.;:!?])|, *$", ""),
)
