"""The commands that the manual gives, against the command line's own parser, the Makefile and the tree."""

import functools
import itertools
import re
import shlex

import pytest

import omnistage.parser
from hack import paths
from tests.support import manual

_COMMAND = re.compile(r"(?:^|[|;&(] *)(?:\w+=\S+ +)*(?:\S*bin/)?(?:omnistage|kubectl omni) +(.*)")
each_page = pytest.mark.parametrize("page", manual.ALL, ids=manual.name)
parser = functools.cache(omnistage.parser.build)


def arguments(line):
    """Return the arguments of the line's `omnistage` command, up to a comment, a pipe or a redirection."""
    if found := _COMMAND.search(line.strip()):
        words = shlex.shlex(found[1], posix=True, punctuation_chars=True)
        words.whitespace_split = True
        return list(itertools.takewhile(lambda word: word.strip("|;&()<>"), words))
    return None


def spans(page):
    return [" ".join(span.split()) for span in re.findall(r"`([^`]+)`", manual.prose(page))]


def parses(words):
    try:
        parser().parse_args(words)
    except SystemExit as ended:
        return ended.code == 0
    return True


@pytest.mark.parametrize(
    ("line", "words", "is_right"),
    [
        ("A=b .venv/bin/omnistage run -f 'a b' > log  # a comment", ["run", "-f", "a b"], True),
        ("cat a | omnistage plan -f - --clutser c", ["plan", "-f", "-", "--clutser", "c"], False),
        ("omnistage import a.yaml", ["import", "a.yaml"], False),
    ],
)
def test_a_line_is_read_as_a_shell_would(line, words, is_right):
    assert arguments(line) == words
    assert parses(words) == is_right


@each_page
def test_whole_commands_parse(page):
    lines = manual.shell_lines(page)
    assert [line for line in lines if (words := arguments(line)) and not parses(words)] == []


@each_page
def test_commands_in_a_sentence_have_those_flags(page, capsys):
    """Such a command may omit required arguments, so its flags are compared with `--help`."""
    for span in spans(page):
        if words := arguments(span):
            command = words[:2] if words[0] == "rollout" else words[:1]
            assert parses([*command, "--help"]), span
            flags = set(re.findall(r"(?<![\w-])--?[a-z][\w-]*", capsys.readouterr().out))
            assert {word.partition("=")[0] for word in words if re.match(r"--?[a-z]", word)} <= flags, span


@each_page
def test_targets_and_files_exist(page):
    text = "\n".join([*spans(page), *manual.shell_lines(page)])
    rules = re.findall(r"^([a-z][a-z -]*):", (paths.ROOT / "Makefile").read_text(), re.MULTILINE)
    assert set(re.findall(r"^make ([a-z-]+)", text, re.MULTILINE)) <= set(" ".join(rules).split())
    files = re.findall(r"(?<![\w/.-])(?:charts|deploy|examples|hack|tests)/[\w/.*-]*[\w*]", text)
    assert [file for file in files if not any(paths.ROOT.glob(file))] == []
