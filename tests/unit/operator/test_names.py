"""The names of a pipeline's children."""

import re

import pytest

from omnistage_operator import names


@pytest.mark.parametrize(
    ("one", "other"),
    [
        (("a", "b-c"), ("a-b", "c")),
        (("a.b",), ("a-b",)),
        (("p", "Code_2"), ("p", "code-2")),
        (("x" * 253,), ("x" * 252 + "y",)),
        (("x" * 60, "thinker"), ("x" * 60, "thinkers")),
        (("3d",), ("p3d",)),
    ],
)
def test_awkward_names_give_valid_and_distinct_ones(one, other):
    assert names.child(*one) != names.child(*other)
    for name in (names.child(*one), names.child(*other)):
        assert re.fullmatch("[a-z]([-a-z0-9]{0,61}[a-z0-9])?", name)
