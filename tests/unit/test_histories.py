"""Any order of up, down, preemption, stockout and API errors leaves at most one slice, and `down` leaves nothing."""

import math
import shutil

from hypothesis import settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from provision.cloud.failures import Kind
from provision.errors import NoCapacity, TpuvmError
from provision.state import home
from tests.support.fake_lab import A, B, FakeLab


class Life(RuleBasedStateMachine):
    @initialize(queued=st.booleans())
    def configure(self, queued):
        shutil.rmtree(home.path("slices"), ignore_errors=True)
        self.fake = FakeLab()
        self.backend = self.fake.backend
        self.config = {"zones": [A, B], "spot": True, "queued": queued, "wait": "4m" if queued else "0"}
        self.has_errors = False

    def works(self, command):
        """Without API errors, only a lack of capacity excuses a failure."""
        try:
            command(**self.config)
        except TpuvmError as error:
            is_sold_out = all(self.backend.stocked_from.get(zone) for zone in (A, B))
            assert self.has_errors or (isinstance(error, NoCapacity) and is_sold_out), error
            return False
        finally:
            self.has_errors = False
            self.backend.recover()
        return True

    @rule()
    def up(self):
        if self.works(self.fake.up):
            (one,) = self.backend.slices.values()
            assert self.fake.group(zone=one.zone).ready
            assert [list(rule.target_tags) for rule in self.fake.compute.stored_rules.values()] == [one.tags]

    @rule()
    def down(self):
        if self.works(self.fake.down):
            assert self.fake.leftovers() == []

    @rule()
    def preempt(self):
        for zone, name in list(self.backend.slices):
            self.backend.preempt(zone, name)

    @rule(zone=st.sampled_from([A, B]), stocked_from=st.sampled_from([0, math.inf]))
    def capacity(self, zone, stocked_from):
        self.backend.stocked_from[zone] = stocked_from

    @rule(
        call=st.sampled_from(["inventory", "create", "delete"]),
        kind=st.sampled_from([Kind.RATE_LIMIT, Kind.INTERNAL, Kind.UNCERTAIN]),
        skip=st.integers(0, 3),
        times=st.sampled_from([1, 2, 9]),
        after=st.booleans(),
    )
    def api_errors(self, **failure):
        self.has_errors = True
        self.backend.fail(**failure)

    @invariant()
    def never_two(self):
        assert len(self.backend.slices) <= 1 and len(self.backend.requests) <= 1

    def teardown(self):
        self.backend.recover()
        self.fake.down(**self.config)
        assert self.fake.leftovers() == []


def test_any_history(fake):
    run_state_machine_as_test(Life, settings=settings(max_examples=40, stateful_step_count=14))
