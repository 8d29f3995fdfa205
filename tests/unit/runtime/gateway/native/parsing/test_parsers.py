"""The piecewise parsers of JSON and forms give what the standard library's give, wherever a piece ends."""

import json
import random
import urllib.parse

import pytest

from omnistage_runtime.errors import RequestError
from omnistage_runtime.gateway.native.parsing import form_parser, json_parser, long_text

CHARACTERS = 'ab ,:[]{}"\\\\/u\n%+&=é字😀'


def random_text(rng):
    return "".join(rng.choices(CHARACTERS, k=rng.randrange(12)))


def random_value(rng, depth=0):
    match rng.randrange(5 if depth < 3 else 3):
        case 0:
            return rng.choice([None, True, False, 0, -17, 1.5e-7, 2**63])
        case 1 | 2:
            return random_text(rng)
        case 3:
            return [random_value(rng, depth + 1) for _ in range(rng.randrange(4))]
    return {random_text(rng): random_value(rng, depth + 1) for _ in range(rng.randrange(4))}


@pytest.fixture(params=[1, 2, 3, 5, 7, 13])
def rng(request, monkeypatch):
    """A seeded generator, with pieces of a few bytes."""
    monkeypatch.setattr(long_text, "PIECE_BYTES", request.param)
    return random.Random(request.param)


def test_json_is_read_as_the_standard_parser_reads_it(rng):
    for _ in range(300):
        value = random_value(rng)
        text = json.dumps(value, ensure_ascii=rng.random() < 0.5, indent=rng.choice([None, 1]))
        assert json_parser.parse(text) == value
        assert json_parser.parse(text.encode(rng.choice(["utf-8", "utf-8-sig"]))) == value


def test_damaged_json_is_rejected_if_the_standard_parser_rejects_it(rng):
    for _ in range(600):
        text = json.dumps([random_value(rng), random_value(rng)], ensure_ascii=False)
        at = rng.randrange(len(text))
        damaged = text[:at] + rng.choice(["", *CHARACTERS, "1"]) + text[at + 1 :]
        try:
            expected = json.loads(damaged)
        except ValueError:
            with pytest.raises(RequestError, match="not valid JSON"):
                json_parser.parse(damaged.encode())
        else:
            if "92233720368547758" not in text:
                assert json_parser.parse(damaged.encode()) == expected


def test_only_values_count_towards_the_limit_and_not_the_text_in_them(rng, monkeypatch):
    monkeypatch.setattr(json_parser, "MAX_VALUES", 4)
    texts = ['a, "b", [c', "{\\", '\\",,,,']
    for within in (texts, [[], {}, []]):
        assert json_parser.parse(json.dumps(within)) == within
    with pytest.raises(RequestError, match="more than 4 JSON values"):
        json_parser.parse(json.dumps([*texts, ""]))


def test_half_of_a_surrogate_pair_is_rejected_with_its_path(rng):
    with pytest.raises(RequestError, match=r"'a\[1\]' is not valid Unicode"):
        json_parser.parse(json.dumps({"a": ["😀", "x\ud83d"]}))


def test_only_ascii_strings_may_be_very_long(rng, monkeypatch):
    monkeypatch.setattr(long_text, "MAX_NON_ASCII_CHARACTERS", 20)
    for within in ("a" * 21, "a" * 19 + "😀"):
        assert json_parser.parse(json.dumps(within)) == within
    with pytest.raises(RequestError, match="a text of more than 20 characters") as raised:
        json_parser.parse(json.dumps("a" * 20 + "😀"))
    assert raised.value.status == 413


def test_a_urlencoded_form_is_read_as_the_standard_parser_reads_it(rng):
    for _ in range(200):
        fields = [(random_text(rng), random_text(rng)) for _ in range(rng.randrange(4))]
        text = urllib.parse.urlencode(fields) + rng.choice(["", "&", "&&a", "&a=%", "&a=%4", "&a=%%41%z"])
        form = form_parser.urlencoded(bytearray(text.encode()))
        assert form.multi_items() == urllib.parse.parse_qsl(text, keep_blank_values=True)


async def test_a_multipart_form_gives_its_text_and_files(rng):
    content = rng.randbytes(50) + b"\r\n--"
    parts = [
        'name="字"\r\n\r\ncafé 😀'.encode(),
        'name="old"\r\n\r\ncafé'.encode("latin-1"),
        b'name="file"; filename="a.wav"\r\nContent-Type: audio/wav\r\n\r\n' + content,
    ]
    body = b"".join(b"--b\r\nContent-Disposition: form-data; %s\r\n" % part for part in parts) + b"--b--\r\n"
    form = form_parser.multipart(bytearray(body), "multipart/form-data; boundary=b")
    assert (form["字"], form["old"], form["file"].filename) == ("café 😀", "café", "a.wav")
    assert await form["file"].read() == content
