from pathlib import Path

import pytest

from phasegate import HttpError
from phasegate.testing import Answer, Script


@pytest.fixture
def prices():
    with Script(Path(__file__).with_name("script.yaml"), "prices", {"currency": "EUR"}) as script:
        yield script


def test_cents_become_prices(prices):
    prices.backend = Answer(json=[{"name": "tea", "cents": 350}])
    assert prices.request("/products").json() == {"tea": "3.50 EUR"}


def test_an_outage_is_a_bad_gateway(prices):
    prices.backend = HttpError("connection refused")
    assert prices.request("/products").status == 502
