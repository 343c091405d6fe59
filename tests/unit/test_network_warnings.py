"""What `up` says about the network before it makes a slice."""

from unittest import mock

from provision.operations.up import prerequisites


def test_a_region_without_nat_is_named_by_the_zone_that_is_tried_first(monkeypatch):
    monkeypatch.setattr(prerequisites, "google_access", lambda *arguments: ())
    ctx = mock.Mock(spec=["spec", "cloud"])
    ctx.spec.image, ctx.spec.tunnel_through_iap, ctx.cloud.project = None, False, "p"
    ctx.cloud.compute.has_nat.return_value = False
    orders = [
        mock.Mock(zone=zone, external_ips=False, network="default", subnetwork=None)
        for zone in ("us-central1-c", "us-central1-ai1a")
    ]
    (problem,) = prerequisites.of_new_slice(ctx, orders, has_deadlines=False)
    assert "workers in us-central1-c " in problem.message
