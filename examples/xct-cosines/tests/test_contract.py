import pytest

import xct.testing

TRIAL = xct.testing.Trial("cosines", {"rounds": 20})


@pytest.mark.parametrize("check", xct.testing.CHECKS)
def test_contract(check):
    check(TRIAL)
