"""The markup that is removed before a text is cut into sentences, because it may span sentences.

Only what is clearly markup is removed: `a<b`, `List<String>`, `$5 or $6` and Orpheus's `<laugh>` are text.
"""

import html
import html.entities
from collections.abc import AsyncIterable, AsyncIterator

import regex

from omnistage_runtime.processors.normalization import characters, latex, scanner
from omnistage_runtime.processors.normalization.rules import Match, any_of
from omnistage_runtime.processors.normalization.scanner import MarkupRule, ScannerState

# Elements whose content is not spoken.
_HIDDEN = ("think", "thinking", "thought", "reasoning", "script", "style")
# What the tags of other elements are replaced with. A line break ends a sentence.
_ELEMENTS = {
    name: replacement
    for names, replacement in (
        (
            "a abbr b big cite code del em font i ins kbd mark q samp small span strike strong tt u var wbr",
            "",
        ),
        ("emphasis lang phoneme prosody say-as", ""),
        ("audio br button img input label s sub sup td th video voice", " "),
        ("article aside blockquote body caption center dd details div dl dt figcaption figure footer", "\n"),
        ("h1 h2 h3 h4 h5 h6 head header hr html li main nav ol p pre section summary table tbody", "\n"),
        ("tfoot thead title tr ul answer break speak", "\n"),
    )
    for name in names.split()
}

_NAME = r"[A-Za-z][\w:-]{0,40}+"
_VALUE = r"""(?:"[^"]*+"|'[^']*+'|[^\s"'<>]++)"""
_FLAG = (
    "allowfullscreen|async|autoplay|checked|controls|defer|disabled|hidden|loop|muted|open|required|selected"
)
_ATTRIBUTES = rf"(?P<attributes>(?:\s++(?:{_NAME} ?= ?{_VALUE}|{_FLAG}))*)\s*+"
_ATTRIBUTE = regex.compile(rf"({_NAME}) ?= ?({_VALUE})")
_IN_SENTENCE = r"""(?<=[\p{L},] |["'(*\u2018\u201c])"""
_WORD_END = r"""(?=[ .,:;!?"')*\u2019\u201d])"""
_MENTIONED = rf"{_IN_SENTENCE}<({any_of(_HIDDEN)}){_ATTRIBUTES}>{_WORD_END}"
# Element names that are also used as placeholders in prose, as in "Enter <code> here".
_PLACEHOLDERS = "answer|audio|body|button|caption|code|header|input|label|section|summary|table|title|video"
_LINE_START = r"(?<=[\n\r][ \t\ufeff]{0,12})"
# Three words in a row are prose, unless they are in braces. So the scanner soon stops waiting for the end of
# a formula that never closes.
_PROSE = r"(?<=\s)\p{L}{2,20} \p{L}{2,20} \p{L}{2}"
_FORMULA_PART = rf"(?>\{{[^{{}}\\$]*+\}}|\\[^()\[\]]|(?!{_PROSE})[^\\$])"
_FORMULA = rf"(?P<formula>{_FORMULA_PART}++)"
_BRACES = r"\{(?:[^{}\n]|\{(?:[^{}\n]|\{[^{}\n]*+\})*+\})*+\}"


def _attributes(tag: Match) -> dict[str, str]:
    return {name: html.unescape(value.strip("\"'")) for name, value in _ATTRIBUTE.findall(tag["attributes"])}


def _opening_tag(tag: Match) -> str | None:
    name = tag["name"]
    attributes = _attributes(tag)
    if "alt" in attributes:
        return f" {attributes['alt']} "
    # In Box<B> and List<Table>, the name is that of a type.
    is_type = name.istitle() and tag.string[tag.start() - 1].isalnum()
    if name.lower() in _ELEMENTS and not is_type:
        return _ELEMENTS[name.lower()]
    return " " if attributes or tag["empty"] else None


def _closing_tag(tag: Match) -> str:
    return _ELEMENTS.get(tag["name"].lower(), " ")


def _say_as(element: Match) -> str | None:
    spelled = ("characters", "digits", "spell-out", "telephone", "verbatim")
    if _attributes(element).get("interpret-as") not in spelled:
        return None
    return " ".join(html.unescape(element["content"]).upper())


def _entity(entity: Match) -> str | None:
    if entity["name"]:
        return html.entities.html5.get(entity["name"])
    return html.unescape(entity[0])


def _formula(match: Match) -> str:
    return latex.to_text(match["formula"])


def _formula_in_dollars(match: Match) -> str | None:
    """Return the text of a formula in dollar signs, or None for the text between two prices: `5 $ or 6 $`."""
    formula = match["formula"]
    has_notation = regex.search(r"\\" if formula[0].isdigit() else r"[\\^_=<>]", formula)
    has_words = regex.search(r"(?<![-+=<>])\s\p{L}{2,}\s(?![-+=<>])|\p{Lo}", formula)
    is_price = regex.fullmatch(r"[\d\s.,;/\u2013-]*", formula) and not formula[-1].isdigit()
    is_lopsided = formula[0].isspace() != formula[-1].isspace()
    if not has_notation and (has_words or is_price or is_lopsided):
        return None
    return latex.to_text(formula)


_TAGS = [
    # A tag that the text only mentions: "the <div> element".
    MarkupRule(rf"</?({_NAME})>(?= (?:tag|element|block|token)s?\W| and </)", r"\1"),
    MarkupRule(rf"{_IN_SENTENCE}<({_PLACEHOLDERS})>(?=[.,]\s| [\p{{Ll}}<])", r"\1"),  # Enter <code> here.
    MarkupRule(r"(?<=\b(?i:press|type|hit) )<([a-z])>(?=[ .,])", r"\1"),  # Press <q> to quit.
    # Inside a sentence or in quotes, "<think>" hides its content only if the closing tag follows soon.
    # Otherwise it is spoken as a word.
    MarkupRule(rf"{_MENTIONED}.*?</\1>", " "),
    MarkupRule(_MENTIONED, r"\1"),
    # A name in title case is a type and not a tag, as in List<Thought>.
    *(MarkupRule(rf"<(?:{name}|{name.upper()}){_ATTRIBUTES}>", " ", enters=name) for name in _HIDDEN),
    # The same holds for a comment.
    MarkupRule(rf"{_IN_SENTENCE}<!--.*?-->", ""),
    MarkupRule(rf"{_IN_SENTENCE}<!--{_WORD_END}", r"\g<0>"),
    MarkupRule("<!--", "", enters="comment"),
    MarkupRule(r"<(?:!(?i:doctype)|\?xml)[^<>\n]*+>", ""),
    MarkupRule(rf"<sub{_ATTRIBUTES}>[^<]*+</sub>", lambda element: _attributes(element).get("alias")),
    MarkupRule(rf"<say-as{_ATTRIBUTES}>(?P<content>[^<]*+)</say-as>", _say_as),
    MarkupRule(
        r"<sup>([-+\u2212\dn]++)</sup>", lambda element: element[1].translate(characters.TO_SUPERSCRIPT)
    ),
    MarkupRule(r"<sup>(st|nd|rd|th)</sup>", r"\1"),
    MarkupRule(r"</t[dh]>\s*+(?=<t[dh])", ", "),
    MarkupRule(rf"</(?P<name>{_NAME}) ?>", _closing_tag),
    MarkupRule(rf"<(?P<name>{_NAME}){_ATTRIBUTES}(?P<empty>/)?>", _opening_tag),
]
_BACKSLASHES = [
    MarkupRule(rf"\\\({_FORMULA}\\\)", _formula),
    MarkupRule(rf"\\\[{_FORMULA}\\\]", _formula),
    MarkupRule(rf"\\begin\{{([a-zA-Z]++\*?)\}}(?P<formula>{_FORMULA_PART}*?)\\end\{{\1\}}", _formula),
    # A command with no delimiters, but not a folder as in C:\temp\times.
    MarkupRule(
        rf"(?<![\p{{L}}:\\.])\\[a-zA-Z]++(?:{_BRACES})*(?=[^{{])",
        lambda command: latex.to_text(command[0]) if latex.is_command(command[0]) else None,
    ),
    MarkupRule(r"\\([<$&`\\])", r"\1"),
]
_DOLLARS = [
    MarkupRule(rf"(?<!\$)\$\$(?![.,)]){_FORMULA}\$\$", _formula_in_dollars),
    # A formula in single dollar signs must end within its sentence, so a price does not delay the speech.
    MarkupRule(
        rf"(?<![A-Za-z\d$])\$(?P<formula>(?:(?![.?]\s|!\s[^=]|[\n\r\u3002\uff01\uff1f]){_FORMULA_PART})++)"
        r"\$(?=[^A-Za-z\d{(]|th\W)",
        _formula_in_dollars,
    ),
]
_BACKTICK_FENCE = rf"{_LINE_START}```++[\w+#-]*+[ \t]*+(?=[\n\r])"
_TILDE_FENCE = _BACKTICK_FENCE.replace("`", "~")
_LINK_TARGET = r"""\]\((?P<target>(?:[^()\s]|\([^()\s]*+\))*+)(?: "[^"\n]*+")?\)"""

_STATES = {
    "text": ScannerState(
        {
            "<": _TAGS,
            "\\": _BACKSLASHES,
            "$": _DOLLARS,
            "&": [MarkupRule(r"&(?:(?P<name>[A-Za-z]\w{1,31};)|#\d{1,7};|#[xX][\da-fA-F]{1,6};)", _entity)],
            "]": [MarkupRule(_LINK_TARGET, "]")],
            "`": [
                MarkupRule(_BACKTICK_FENCE, "", enters="code"),
                MarkupRule(r"`((?:(?![.!?]\s)[^`\n\r])++)`", r"\1"),
            ],
            "~": [MarkupRule(_TILDE_FENCE, "", enters="code")],
        }
    ),
    # In code, a tag or a dollar sign is text.
    "code": ScannerState(
        {
            "`": [MarkupRule(_BACKTICK_FENCE, "", enters="text")],
            "~": [MarkupRule(_TILDE_FENCE, "", enters="text")],
        }
    ),
    "comment": ScannerState({"-": [MarkupRule("-->", "", enters="text")]}, spoken=False),
    **{
        name: ScannerState({"<": [MarkupRule(f"</(?i:{name}) ?>", "", enters="text")]}, spoken=False)
        for name in _HIDDEN
    },
}


def strip(pieces: AsyncIterable[str]) -> AsyncIterator[str]:
    """Return the stream without its markup, and with its formulas as plain text."""
    return scanner.scan(pieces, _STATES, start="text")
