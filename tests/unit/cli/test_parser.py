"""The parser imports only the standard library, so it repeats what other packages define."""

import typing

from omnistage import parser
from omnistage_api.platforms import Platform


def test_the_platform_flag_offers_exactly_the_platforms_of_the_api():
    assert typing.get_args(Platform) == parser._PLATFORMS
