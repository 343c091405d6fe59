"""How the records of an attempt's workers add up to one state."""

import pytest

from provision.execution.attempt import combine


def record(*, running=False, cause=None, worker=None, code=0, time=1):
    """It has the keys that workers store."""
    details = {"cause": cause, "worker": worker, "exit_code": code, "time": time} if cause else None
    launch = {"id": "1-aaaa-r2", "argv": ["train"], "workers": [0, 1], "started": 0}
    return {**launch, "running": running, "exit_code": code, "ended": time, "blame": details}


FAILED_FIRST = record(cause="failed", worker=1, code=7)
FAILED_LATER = record(cause="failed", worker=0, code=1, time=2)


@pytest.mark.parametrize(
    ("answers", "state", "exit_reason", "worker", "exit_code"),
    [
        ({0: record(), 1: record()}, "succeeded", None, None, 0),
        ({0: record(running=True), 1: FAILED_FIRST}, "running", None, None, None),
        ({0: record()}, "running", None, None, None),
        ({1: FAILED_FIRST}, "failed", "failed", 1, 7),
        ({0: FAILED_LATER, 1: FAILED_FIRST}, "failed", "failed", 1, 7),
        ({0: FAILED_LATER, 1: None}, "failed", "lost", 1, 255),
        (
            {0: record(cause="out-of-memory", worker=0, code=137, time=2), 1: FAILED_FIRST},
            "failed",
            "out-of-memory",
            0,
            137,
        ),
        ({0: record(cause="hung", code=124, time=2), 1: FAILED_FIRST}, "failed", "hung", None, 124),
        ({0: record(cause="cancelled", code=130), 1: None}, "cancelled", "cancelled", None, 130),
        ({0: record(), 1: record(), 2: None}, "succeeded", None, None, 0),
    ],
)
def test_the_root_cause_is_reported(answers, state, exit_reason, worker, exit_code):
    attempt = combine(answers)
    assert (attempt.state, attempt.exit_reason) == (state, exit_reason)
    assert (attempt.worker, attempt.exit_code) == (worker, exit_code)
    assert (attempt.job_id, attempt.attempt_id.number) == ("1-aaaa", 2)
