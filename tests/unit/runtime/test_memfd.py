"""Anonymous files, on whichever build of Python runs the tests."""

import errno
import os

import pytest

from omnistage_runtime import memfd


def test_a_sealed_file_can_grow_but_not_shrink_and_no_child_inherits_it():
    with os.fdopen(memfd.create("sealed"), "wb") as file:
        file.truncate(100)
        memfd.forbid_shrinking(file.fileno())

        file.truncate(200)
        with pytest.raises(PermissionError):
            file.truncate(50)
        assert not os.get_inheritable(file.fileno())


def test_a_failure_has_the_kernels_error_number():
    with pytest.raises(OSError, match="Invalid argument") as raised:
        memfd.create("long" * 100)
    assert raised.value.errno == errno.EINVAL
