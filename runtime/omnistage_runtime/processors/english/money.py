"""Prices and price ranges.

An amount with more text attached, as in $2x or €3,50, is left as it is written.
"""

from typing import NamedTuple

from omnistage_runtime.processors.english import numbers, units
from omnistage_runtime.processors.english.numbers import DASH, END, NUMBER, START
from omnistage_runtime.processors.normalization.rules import Match, RewriteRules, any_of


class _Currency(NamedTuple):
    one: str
    many: str
    hundredth: str = ""
    hundredths: str = ""


_DOLLARS = {"": "", "US": "US ", "A": "Australian ", "AU": "Australian ", "CA": "Canadian ", "C": "Canadian "}
_DOLLARS |= {"NZ": "New Zealand ", "HK": "Hong Kong ", "S": "Singapore "}
_CURRENCIES = {
    **{
        f"{code}$": _Currency(f"{land}dollar", f"{land}dollars", "cent", "cents")
        for code, land in _DOLLARS.items()
    },
    "€": _Currency("euro", "euros", "cent", "cents"),
    "£": _Currency("pound", "pounds", "penny", "pence"),
    "¥": _Currency("yen", "yen"),
    "CN¥": _Currency("yuan", "yuan"),
    "₹": _Currency("rupee", "rupees"),
    "₩": _Currency("won", "won"),
    "₽": _Currency("ruble", "rubles"),
    "R$": _Currency("real", "reais"),
    "₿": _Currency("bitcoin", "bitcoins"),
}
_SCALES = {"k": "thousand", "m": "million", "mn": "million", "b": "billion", "bn": "billion", "t": "trillion"}
_SIGN = any_of(_CURRENCIES)
_SCALE = rf"(?:(?ai:{any_of(_SCALES)}| thousand| (?:m|b|tr)illion)\b)"
_PER = rf"(?:/(?P<per>{units.DENOMINATOR}))?"


def _scaled(number: str, scale: str | None) -> str:
    if not scale:
        return number
    return f"{number} {_SCALES.get(scale.lower(), scale.strip())}"


def _amount(currency: _Currency, number: str, scale: str | None, attributive: bool = False) -> str:
    whole, _, fraction = number.partition(".")
    has_hundredths = len(fraction) == 2 and currency.hundredth and not scale
    if not has_hundredths:
        is_singular = attributive or (number == "1" and not scale)
        return f"{_scaled(number, scale)} {currency.one if is_singular else currency.many}"
    large = _amount(currency, whole or "0", None, attributive)
    hundredths = int(fraction)
    if not hundredths:
        return large
    small = f"{hundredths} {currency.hundredth if hundredths == 1 or attributive else currency.hundredths}"
    return small if whole in ("", "0") else f"{large} and {small}"


def _per(price: Match) -> str:
    return f" per {units.singular(price['per'])}" if price["per"] else ""


def _price(price: Match) -> str:
    amount = _amount(
        _CURRENCIES[price["sign"]], price["number"], price["scale"], numbers.is_attributive(price)
    )
    return amount + _per(price)


def _price_range(price: Match) -> str:
    currency = _CURRENCIES[price["sign"]]
    is_spaced = " " in price["dash"]
    may_subtract = not price["low_scale"] and not price["scale"] and price["dash"].strip() == "-"
    if may_subtract and numbers.value(price["low"]) > numbers.value(price["number"]):
        low = _amount(currency, price["low"], None)
        second = _amount(currency, price["number"], None) if price["second_sign"] else price["number"]
        return f"{low} {'minus' if is_spaced and price['second_sign'] else 'dash'} {second}{_per(price)}"
    high = _amount(currency, price["number"], price["scale"], numbers.is_attributive(price))
    # In "$2-3 million", the scale applies to both amounts. In "$500-$2 million", it applies only to the
    # second.
    has_own_scale = (
        price["scale"]
        and not price["low_scale"]
        and numbers.value(price["low"]) > numbers.value(price["number"])
    )
    has_hundredths = not price["scale"] and "." in price["low"] + price["number"]
    if has_own_scale or has_hundredths:
        return f"{_amount(currency, price['low'], price['low_scale'])} to {high}{_per(price)}"
    return f"{_scaled(price['low'], price['low_scale'])} to {high}{_per(price)}"


RULES = RewriteRules(
    (rf"(?<![\w)%] ?)[-\u2212](?={_SIGN}\d)|(?<=\p{{L}}{{2}} )[-\u2212](?={_SIGN}\d)", "minus "),  # -$40
    (rf"({_SIGN})[-\u2212](?=\d)", r"minus \1"),  # $-40
    # $3-8
    (
        rf"(?<!\w)(?P<sign>{_SIGN})(?P<low>{NUMBER})(?P<low_scale>{_SCALE})?"
        rf"(?:(?P<dash>{DASH}| {DASH} | to )(?P<second_sign>(?P=sign))"
        rf"|(?P<dash>{DASH}| {DASH} (?!\d+ (?:\p{{Ll}}+s|people)\b)))"
        rf"(?P<number>{NUMBER})(?P<scale>{_SCALE})?{END}(?!%){_PER}",
        _price_range,
    ),
    (rf"(?<=\p{{L}})(?<!\b{any_of(filter(None, _DOLLARS))}|\bCN|\bR)(?=\p{{Sc}}\d)", " "),  # MX$5
    # $3.50
    (
        rf"(?<!\w)(?P<sign>{_SIGN}) ?(?P<number>{NUMBER})(?P<scale>{_SCALE})?{END}{_PER}(?: dollars\b)?",
        _price,
    ),
    (rf"{START}(?P<number>{NUMBER})(?P<scale>{_SCALE})? ?(?P<sign>[$€£¥₹₩₽])(?!\w){_PER}", _price),  # 6 €
)
