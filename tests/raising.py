"""Assertions on the diagnostic of an error."""

from contextlib import contextmanager

import pytest

from affybench import InputError


@contextmanager
def raises_diagnostic(code, error_type=InputError, /, **expected_details):
    """Expect an ``error_type`` with ``code`` whose details include ``expected_details``."""
    with pytest.raises(error_type) as excinfo:
        yield excinfo
    diagnostic = excinfo.value.diagnostic
    assert diagnostic.code == code, str(excinfo.value)
    assert {name: diagnostic.details[name] for name in expected_details} == expected_details
    # Formatting fails if a template uses a detail that is missing.
    assert str(excinfo.value)
