"""The bill for buckets, end to end. Prices and decisions are in tests/unit/test_cross_region.py."""

from tests.support.lab import wait_until

US, EU, EU2 = "us-central1-a", "europe-west4-a", "europe-west4-b"


def said(result):
    return " ".join(result.err.split())


def test_a_preempted_job_keeps_to_where_reading_is_free(quick):
    quick.cloud.steer("bucket", name="runs", location="EUROPE-WEST4")
    quick.configure(type="v2-8", spot=True, zones=[US, EU], outputs="gs://runs/lab")
    plan = quick.up("--dry-run", "--json")
    assert said(plan).count(f"gs://runs is in europe-west4, so reading it costs $0.05 per GiB in {US}") == 1
    assert [(one["zone"], one["price_per_gib"]) for one in plan.json["buckets"]] == [(US, 0.05), (EU, 0)]
    for verb, command in (("up", []), ("submit", ["--", "true"])):
        refusal = quick(verb, "--local", "--zone", US, "--cross-region", "refuse", *command, code=2)
        assert "gs://runs is in europe-west4" in said(refusal) and f"reading is free in {EU}" in said(refusal)
    assert "no bucket gs://absent for `outputs`" in said(quick.up("--outputs", "gs://absent", code=2))
    assert quick.mutations() == []

    quick.up("--cross-region", "refuse")
    quick("run", "--recover", "--detach", "--", 'test "$TPUVM_ATTEMPT" = 1 || sleep 600')
    quick("local", "capacity", EU, "none")
    quick("local", "preempt", "lab")
    wait_until(lambda: len(quick.creates()) >= 3)
    assert set(quick.creates()) == {EU}
    quick("down", "--yes")


def test_each_region_has_its_own_images(quick):
    for region in ("europe-west4", "us-central1"):
        quick.cloud.steer("bucket", name=f"images-{region}", location=region)
    quick.configure(type="v2-8", zones=[EU, US], image_store="gs://images-{region}/tpuvm")

    def names(*flags):
        return [image["name"] for image in quick("image", "ls", "--local", "--json", *flags).json]

    assert "give one zone" in said(quick("image", "ls", "--local", code=2))
    quick.up()
    quick("image", "save", "ready")
    assert "ready" in names() and names("--zone", US) == []

    second = quick.up("second", "--image", "ready", "--zone", f"{US},{EU}", "--json")
    assert second.json["zone"] == EU and "gs://images-us-central1/tpuvm has no image 'ready'" in said(second)
    quick("image", "rm", "ready", "--zone", EU2, "--local", "--yes")
    assert "ready" not in names()

    quick.cloud.steer("bucket", name="far", location="asia-east1")
    assert "is left as it is" in said(quick.up("--outputs", "gs://far", "--cross-region", "refuse", code=2))
    assert len(quick.nodes()) == 2
