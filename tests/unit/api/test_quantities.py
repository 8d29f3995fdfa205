"""Kubernetes quantities."""

from decimal import Decimal

import pytest

from omnistage_api import quantities


@pytest.mark.parametrize(
    ("quantity", "number"),
    [
        (2, 2),
        (0.1, Decimal("0.1")),
        ("+.5", Decimal("0.5")),
        ("250m", Decimal("0.25")),
        ("3n", Decimal("3e-9")),
        ("1k", 1000),
        ("16G", 16 * 10**9),
        ("1.5Gi", 3 << 29),
        ("7Ei", 7 << 60),
        ("1E", 10**18),
        ("1E3", 1000),
        ("12e-1", Decimal("1.2")),
    ],
)
def test_a_quantity_is_exact(quantity, number):
    assert quantities.parse(quantity) == number


@pytest.mark.parametrize(
    "quantity",
    ["", "16GB", "16 Gi", "1K", "1gi", "Gi", "-1", "1,5", "1e3Ki", "1\n", "9" * 65, True, None, [1]],
)
def test_anything_else_is_rejected_with_examples(quantity):
    with pytest.raises(ValueError, match="write it like 2, 500m or 16Gi"):
        quantities.parse(quantity)


@pytest.mark.parametrize(
    ("spellings", "number"),
    [
        (["80GB", "80 GB", "80gb", "80G", "8e10", 80 * 10**9, "0.08TB"], 80 * 10**9),
        (["80Gi", "80GiB", "80 GiB", "81920Mi"], 80 << 30),
    ],
)
def test_memory_is_read_as_people_write_it(spellings, number):
    assert {quantities.parse_memory(text) for text in spellings} == {number}


@pytest.mark.parametrize(
    ("text", "remedy"),
    [
        (80, "as in 80GB"),
        ("81559", "give it a unit"),
        ("80m", "like 80GB"),
        ("lots", "like 80GB"),
        (True, "like 80GB"),
    ],
)
def test_memory_that_cannot_be_meant_is_rejected(text, remedy):
    with pytest.raises(ValueError, match=remedy):
        quantities.parse_memory(text)
