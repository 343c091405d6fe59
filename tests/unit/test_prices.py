import pytest

from provision.catalog.accelerators import chips, find_type
from provision.slices.cost import format_price


@pytest.mark.parametrize(
    ("name", "zone", "tier", "price"),
    [
        ("v5e-1", "us-central1-a", "on-demand", 1.20),
        ("v5e-1", "europe-west4-b", "on-demand", 1.56),
        ("v5e-8", "us-south1-a", "on-demand", 11.33),
        ("v5p-8", "europe-west4-b", "on-demand", 17.00),
        ("v5e-1", "us-central1-a", "spot", 0.24),
        ("v6e-1", "us-east1-d", "spot", 0.54),
        ("v6e-1", "us-south1-ai1b", "on-demand", 2.70),
        ("v6e-1", "asia-east1-c", "on-demand", None),
        ("v6e-1", "us-east1-d", "reserved", None),
    ],
)
def test_a_price_is_its_regions(name, zone, tier, price):
    assert find_type(name).hourly_price(zone, tier) == price


@pytest.mark.parametrize("chip", ["v3", "v4", "v5e", "v5p", "v6e"])
def test_every_listed_zone_has_a_price_and_spot_is_cheaper(chip):
    smallest = chips()[chip].types()[0]
    for zone in smallest.zones:
        assert (smallest.hourly_price(zone, "spot") or 0) < smallest.hourly_price(zone, "on-demand")


def test_only_spot_prices_are_called_rough():
    assert "rough" in format_price(1.0, "spot") and "rough" not in format_price(1.0)
