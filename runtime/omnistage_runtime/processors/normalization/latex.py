"""A LaTeX formula as plain text with Unicode symbols, so that the result suits any language.

Grouping is kept with parentheses: `\\frac{a+b}{c}` is `(a + b) ÷ c`. An unknown command is replaced
with its name.
"""

import html.entities
from collections.abc import Callable

import regex

from omnistage_runtime.processors.normalization.rules import RewriteRules

# HTML has entities with the same names and meanings as these commands.
_ENTITY_NAMES = """
    alpha beta gamma delta epsilon zeta eta theta iota kappa lambda mu nu xi pi rho sigma tau upsilon phi chi
    psi omega varepsilon varphi vartheta Gamma Delta Theta Lambda Xi Pi Sigma Phi Psi Omega ell hbar nabla
    times div pm mp le leq leqslant ge geq geqslant ne lt gt ll gg approx equiv cong propto perp parallel
    angle triangle sum prod int oint in notin subset subseteq supset supseteq cup cap setminus emptyset forall
    rightarrow leftarrow leftrightarrow Rightarrow Leftarrow Leftrightarrow iff mapsto therefore mid prime
"""
_SYMBOLS = (
    {rf"\{name}": html.entities.html5[f"{name};"] for name in _ENTITY_NAMES.split()}
    | {r"\cdot": "\u00d7", "*": "\u00d7", "-": "\u2212", "/": "÷", r"\over": "÷", r"\neq": "≠", r"\sim": "~"}
    | {r"\infty": "∞", r"\partial": "∂", r"\exists": "∃", r"\to": "→", r"\implies": "⇒", r"\degree": "°"}
    | {r"\land": "∧", r"\lor": "\u2228", r"\neg": "¬", r"\circ": "∘", r"\bmod": "mod", r"\pmod": "mod"}
    | {"'": "\u2032", r"\\": ",", r"\%": "%", r"\$": "$", r"\&": "&", r"\#": "#"}
    | dict.fromkeys(["|", r"\|", r"\vert", r"\lvert", r"\rvert"], "\u2223")
    | dict.fromkeys(["[", r"\{", r"\langle"], "(")
    | dict.fromkeys(["]", r"\}", r"\rangle"], ")")
    | dict.fromkeys([r"\dots", r"\ldots", r"\cdots"], "…")
)
_STYLES = "mathbf mathit mathbb mathcal mathsf boldsymbol bm boxed emph textbf textit underline"
_SILENT = rf"""
    \\(?:left|right)\.|\\(?:left|right|[bB]igg?[lr]?|q?quad|displaystyle|limits|nonumber|hline)(?![a-zA-Z])
    |\\begin\{{array\}}\{{[^{{}}]*+\}}|\\(?:begin|end|label|tag|color|[hv]space)\{{[^{{}}]*+\}}
    |\\(?:{"|".join(_STYLES.split())})(?![a-zA-Z])|\\[,;:!\s]|[&~\s]
"""
_TOKEN = regex.compile(
    rf"""(?P<silent>{_SILENT})
    |\\(?:text(?:bf|it|rm|tt)?|mathrm|mbox|operatorname|emph)\{{(?P<words>[^{{}}\\]*+)\}}
    |(?P<words>\d++(?:[.,]\d++)*+|[a-zA-Z]{{4,}}+|sin|cos|tan|log|ln|exp|min|max|mod|\p{{Lo}}++)
    |\\[a-zA-Z]++|\\?.""",
    regex.VERBOSE | regex.DOTALL,
)
_SHORTHANDS = RewriteRules(
    (r"(\\[dt]?frac) ?(\d) ?(\d)", r"\1{\2}{\3}"),
    (r"\\sqrt\[([^\[\]]*+)\]", r"\\root{\1}"),
    (r"\^(?:\\circ|\{\\circ\})", "°"),
    (r"\\not ?=", "≠"),
    (r"(?<=\d)(?:\{,\}|\\,)(?=\d{3})", ","),
)
_SPACING = RewriteRules(
    (r"\s+", " "),
    (r"(?<=\() | (?=[),.;!%°^_\u2032])|(?<=°) (?=[CF]\b)|(?<=\$) ", ""),
    (r"(?<=\b[a-zA-Z]\u2032?) (?=\()", ""),
    (r"(?<=^\u2212|[(=<>≤≥,] ?\u2212) ", ""),
)


def _grouped(text: str) -> str:
    is_single = regex.fullmatch(r"\u2212? ?[\w.,∞]*", text)
    return text.replace(" ", "") if is_single else f"({text})"


def _fraction(numerator: str, denominator: str) -> str:
    if numerator.isdecimal() and denominator.isdecimal():
        return f"{numerator}\u2044{denominator}"
    return f"{_grouped(numerator)} ÷ {_grouped(denominator)}"


def _root(degree: str, radicand: str) -> str:
    if degree == "3":
        return f"∛{_grouped(radicand)}"
    return f"{_grouped(radicand)}^(1 ÷ {_grouped(degree)})"


_UNARY: dict[str, Callable[[str], str]] = {
    "^": lambda exponent: f"^{_grouped(exponent)}",
    "_": lambda index: f"_{_grouped(index)}",
    r"\sqrt": lambda radicand: f"√{_grouped(radicand)}",
    r"\bar": lambda base: f"{base} bar",
    r"\overline": lambda base: f"{_grouped(base)} bar",
    r"\hat": lambda base: f"{base} hat",
    r"\vec": lambda base: f"vector {base}",
    r"\mathrm": str,
    r"\text": str,
}
_BINARY: dict[str, Callable[[str, str], str]] = {
    r"\frac": _fraction,
    r"\dfrac": _fraction,
    r"\tfrac": _fraction,
    r"\root": _root,
    r"\binom": lambda total, chosen: f"C({total}, {chosen})",
}


def is_command(text: str) -> bool:
    """Return whether the text starts with a command that is known."""
    name = text.partition("{")[0]
    return any(name in table for table in (_SYMBOLS, _UNARY, _BINARY)) or name[1:] in _STYLES.split()


def to_text(formula: str) -> str:
    """Return the formula as plain text. Braces that do not pair up are left out."""
    # The tokens are read from right to left, so a command's arguments are translated before the command. Each
    # open pair of braces has a stack of translated parts.
    groups: list[list[str]] = [[]]
    for token in reversed(list(_TOKEN.finditer(_SHORTHANDS.apply(formula)))):
        if token[0] == "}":
            groups.append([])
        elif token[0] == "{":
            if len(groups) > 1:
                closed = _joined(groups.pop())
                groups[-1].append(closed)
        elif token["words"] is not None:
            groups[-1].append(token["words"].strip())
        elif not token["silent"]:
            groups[-1].append(_translate(token[0], groups[-1]))
    return _SPACING.apply(_joined([part for group in groups for part in group])).strip()


def _joined(stack: list[str]) -> str:
    return " ".join(reversed(stack))


def _translate(token: str, following: list[str]) -> str:
    """Return the text of a token, and take its arguments off the stack of what follows it."""
    if token in _UNARY and following:
        return _UNARY[token](following.pop())
    if token in _BINARY and len(following) > 1:
        return _BINARY[token](following.pop(), following.pop())
    return _SYMBOLS.get(token, token.removeprefix("\\"))
