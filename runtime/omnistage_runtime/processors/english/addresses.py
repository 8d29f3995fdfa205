"""URLs, e-mail and IP addresses, versions and phone numbers."""

import regex

from omnistage_runtime.processors.english import numbers
from omnistage_runtime.processors.normalization.rules import Match, RewriteRules

_SEPARATORS = {
    ".": "dot",
    "/": "slash",
    "-": "dash",
    "_": "underscore",
    "@": "at",
    ":": "colon",
    "?": "question mark",
    "=": "equals",
    "&": "and",
    "#": "hash",
    "+": "plus",
    "%": "percent",
    "~": "tilde",
}
_SEPARATOR_WORDS = str.maketrans({sign: f" {word} " for sign, word in _SEPARATORS.items()})
_DOMAINS = "com|org|net|edu|gov|io|ai|dev|app|co|uk|de|info|example|test"
_PATH = r"(?::\d+)?(?:/[\w./?=&#+%~:@-]*[\w/])?"
_IP = r"\d{1,3}(?:\.\d{1,3}){3}"
_PHONE_START = r"(?<![\w.,+$€£/-])"
_PHONE_END = r"(?!\w|[-.,/]\d)"
_PHONE_WORDS = r"(?i:call|dial|ring|phone|telephone|tel|fax|mobile|hotline)"
_PHONE_CONTEXT = rf"(?<=\b{_PHONE_WORDS}(?: (?:me|us|him|her|them|number|is|at|on)){{0,3}}[.:]? )"


def _address(address: Match) -> str:
    return address[0].rstrip("/").translate(_SEPARATOR_WORDS).strip()


def _dotted(match: Match) -> str:
    return " point ".join(match["parts"].split("."))


def _phone(phone: Match) -> str:
    groups = regex.findall(r"\d+", phone[0])
    prefix = "plus " if phone[0].startswith("+") else ""
    return prefix + ", ".join(map(numbers.digit_by_digit, groups))


def _international_phone(phone: Match) -> str:
    digits = sum(map(str.isdecimal, phone[0]))
    is_amount = regex.fullmatch(r"\+\d{1,3}(?: \d{3})* 000|\+\d+00000|\+\d+\.\d+", phone[0])
    return _phone(phone) if 9 <= digits <= 15 and not is_amount else phone[0]


RULES = RewriteRules(
    (r"(?<![\w.+-])[\w.+-]++@[\w-]++(?:\.[\w-]++)++", _address),  # jo@example.org
    # example.com/docs
    (rf"(?<![\w.-])(?:(?:[\w-]++\.)+(?:{_DOMAINS}|[a-z]{{2,}}(?=/|:\d))|localhost)\b{_PATH}", _address),
    (rf"(?<![\w.]){_IP}(?!\.?\d){_PATH}", _address),  # 10.0.0.12:80
    # +44 20 7946 0958
    (rf"{_PHONE_START}\+\d++(?:[ .-]?\(\d{{1,4}}\)\d*+|[ .-]\d++)*+{_PHONE_END}", _international_phone),
    # (415) 555-2671
    (rf"{_PHONE_START}(?:1[ .-])?(?:\(\d{{3}}\) ?|\d{{3}}[.-])\d{{3}}[.-]\d{{4}}{_PHONE_END}", _phone),
    (rf"{_PHONE_START}(?<!\d )0[1-9]\d{{1,3}}(?:[ -]\d{{3,6}}){{1,2}}{_PHONE_END}", _phone),  # 020 7946 0958
    (rf"{_PHONE_START}\d{{3}}-0\d{{3}}{_PHONE_END}", _phone),  # 555-0143
    # Call 555-1234
    (
        rf"{_PHONE_CONTEXT}(?:\d{{3,4}}(?:[ -]\d{{3,4}}(?<!000)){{1,2}}|\d{{7,}}|911|999|112){_PHONE_END}"
        r"(?!(?<=0) (?:people|times|customers|leads)\b)",
        _phone,
    ),
    (r"(?<=\b[Vv]ersion )v(?=\d)", ""),
    (r"\bv(?=\d+\.\d)", "version "),  # v1.2
    # 1.2.3 and version 3.10, but not the date 15.03.2024
    (
        r"(?<![\w.])(?!\d\d\.\d\d\.\d{4}\b)"
        r"(?P<parts>\d++(?:\.\d++){2,}+|(?<=\b(?:[Vv]ersion|Python) )\d++\.\d++)",
        _dotted,
    ),
    (r"\bNo\. ?(?=\d)|(?<!\w)#(?=\d+\b)|№ ?", "number "),
    (r"(?<=\b[A-G])#(?!\w)", " sharp"),  # C#
)
