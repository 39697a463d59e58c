"""Each operation, on each kind of pool, with a fault at each of its side effects in turn."""

import pytest

pytest.register_assert_rewrite(f"{__name__}.rig", f"{__name__}.operations")
