"""An assertion on the reason why a step rejects its data."""

from contextlib import contextmanager

from affybench.model.errors import Unsupported
from tests.raising import raises_diagnostic


@contextmanager
def raises_unsupported(code, /, **expected_details):
    """Expect ``Unsupported`` with ``code``, and details that include ``expected_details``."""
    with raises_diagnostic(code, **expected_details) as excinfo:
        yield
    assert excinfo.type is Unsupported
