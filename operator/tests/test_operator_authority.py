from datetime import UTC, datetime, timedelta

import pytest
from cryptography import x509
from cryptography.x509.verification import PolicyBuilder, Store, VerificationError

from phasegate_operator.credentials.authority import ROOT_LIFE, Authority

START = datetime(2030, 1, 1, tzinfo=UTC)
NAME = "operator.test"


def verify(bundle, leaf, now):
    roots = Store(x509.load_pem_x509_certificates(bundle))
    verifier = PolicyBuilder().store(roots).time(now).build_server_verifier(x509.DNSName(NAME))
    verifier.verify(leaf.certificate, [])


def test_trust_is_unbroken_over_years_when_either_side_lags_by_half_a_day():
    authority = Authority({}, START)
    leaf, roots_seen = authority.issue_server([NAME]), set()
    for half_days in range(1, 2 * 365 * 5):
        now = START + timedelta(hours=12 * half_days)
        old_bundle, old_leaf = authority.bundle, leaf
        authority = Authority(authority.to_save(), now)
        if not authority.is_fresh(leaf):
            leaf = authority.issue_server([NAME])
        if (leaf, authority.bundle) != (old_leaf, old_bundle):
            verify(old_bundle, leaf, now)
            verify(authority.bundle, old_leaf, now)
        assert leaf.time_left(now) > timedelta(days=59)
        assert len(authority.to_save()) <= 2
        roots_seen |= authority.to_save().keys()
    assert len(roots_seen) == 3


def test_an_authority_that_expired_unattended_is_replaced():
    old = Authority({}, START)
    now = START + ROOT_LIFE * 2
    new = Authority(old.to_save(), now)
    assert new.to_save().keys().isdisjoint(old.to_save())
    verify(new.bundle, new.issue_server([NAME]), now)


def test_another_authority_s_certificate_is_neither_fresh_nor_trusted():
    ours, theirs = Authority({}, START), Authority({}, START).issue_server([NAME])
    assert not ours.is_fresh(theirs)
    with pytest.raises(VerificationError):
        verify(ours.bundle, theirs, START)
