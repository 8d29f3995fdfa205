"""Roman numerals. Letters that may be a word or an abbreviation, as I, X, IV or XL, need a context."""

from omnistage_runtime.processors.english import numbers
from omnistage_runtime.processors.normalization.rules import Match, RewriteRules, any_of

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50, "C": 100, "D": 500, "M": 1000}
_NUMERAL = r"\b(?=[IVXLCDM])M{0,3}(?:C[MD]|D?C{0,3})(?:X[CL]|L?X{0,3})(?:I[XV]|V?I{0,3})\b(?<=\w)"
_SMALL = rf"(?=[IVX]+\b){_NUMERAL}"
# Rulers are counted with ordinals.
_RULERS = """
    Alexander Alfonso Benedict Boniface Carlos Catherine Charles Christian Clement Constantine Darius Edward
    Elizabeth Felipe Ferdinand Francis Frederick George Gregory Gustav Henry Innocent Ivan James John Leo
    Leopold Louis Mary Mehmed Napoleon Nicholas Otto Paul Peter Philip Pius Ramesses Ramses Richard Urban
    Wilhelm William
"""
_TITLES = "King|Queen|Pope|Emperor|Empress|Tsar|Sultan|Pharaoh"
_COUNTED = """
    Act Annex Appendix Article Book Bowl Category Chapter Class Division Episode Grade Level Part Phase Scene
    Schedule Section Stage Table Tier Title Type Vol. Volume War
"""
_RULER = rf"\b(?:{any_of(_RULERS.split())}|(?:{_TITLES}) \p{{Lu}}\p{{Ll}}+) "
# The letter I is a numeral only where it cannot be the subject of a verb, or an initial.
_NOT_PRONOUN = r"(?=['\u2019]s|[,;:)!?]|\.?$| (?:and|of|in|is|to|or|has|begins|ends|reigned)\b| \(| \d)"
# IV means "intravenous" after an article, a verb or the name of a drug, or before a medical noun.
_INTRAVENOUS = (
    r"(?<=\b(?:The|An|Her|His|Your|My|Start|Give|Use|Administer|Continue|Stop) )IV"
    r"|(?<=\w{3}(?:ine?|ol|ide|one|am) )IV"
    r"|IV (?:fluid|antibiotic|drip|line|access|therapy|bag|push|infusion|drug|medication|dose)"
)


def _value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral.upper()]
    following = [*values[1:], 0]
    return sum(-value if value < after else value for value, after in zip(values, following, strict=True))


def _cardinal(numeral: Match) -> str:
    return str(_value(numeral[0]))


def _ordinal(numeral: Match) -> str:
    return f"the {numbers.ordinal(_value(numeral[0]))}"


RULES = RewriteRules(
    (r"\bWW(I{1,2})\b", r"World War \1"),
    (r"(?<=\bWorld War )I\b", _cardinal),
    (rf"(?<=^{_RULER})I(?= (?:was|ruled|died|became)\b)", _ordinal),  # Elizabeth I was queen.
    # Type I error
    (rf"(?<=\b{any_of(_COUNTED.split())} )(?<!\b(?:[Tt]he|[Tt]his|[Tt]hat|[Aa]) \w+ )I(?= )", _cardinal),
    (rf"(?<={_RULER})(?:I\b{_NOT_PRONOUN}|(?!I\b|[VX]\. \p{{Lu}}){_SMALL})", _ordinal),  # Henry VIII
    (rf"(?<=\b(?:{_TITLES}) \p{{Lu}}\p{{Ll}}+ )I\b(?!['\u2019][^s])", _ordinal),  # King Olav I
    # Part III
    (
        rf"(?<=\b{any_of(_COUNTED.split())}s? )(?:I\b{_NOT_PRONOUN}|(?!(?:I|X?L)\b)(?=[IVXL]+\b){_NUMERAL})",
        _cardinal,
    ),
    (rf"(?<=\b{any_of(_COUNTED.lower().split())}s? )(?![IX]\b){_SMALL}", _cardinal),  # type II
    # the XIX century
    (rf"(?<=\b[Tt]he ){_SMALL}(?= century)", lambda numeral: numbers.ordinal(_value(numeral[0]))),
    # After a name or at the end of a title: "Rocky IV".
    (rf"(?<=\b\p{{Lu}}\p{{Ll}}+ )(?!{_INTRAVENOUS})(?:IV|VI|XI)\b", _cardinal),
    (rf"(?!(?:[IVX]|IV|VI|XI|XX|XXX)\b){_SMALL}", _cardinal),  # VII can be nothing else.
    (r"(?<=(?:^|\s)\(?)(?:ii|iii|vii|viii|ix)\b(?![-/]|\.\w)|(?<=\()(?:iv|vi)(?=\))", _cardinal),  # (iii)
)
