"""The two state machines, driven by a made-up clock."""

from hypothesis import given
from hypothesis import strategies as st

from equipoise.tasks.dispatch.health import FAILURES_TO_BE_DOWN, LONGEST_WAIT_S, Health
from equipoise.tasks.dispatch.limiter import SLOWEST, Limiter

SECONDS = st.floats(0.001, 30)
CALLS = st.lists(st.tuples(SECONDS, SECONDS, st.sampled_from(["answered", "failed", "unreachable", "probe_answered"])))


def replay(calls):
    """Each call is the time since the last reply, its own length, and what came of it."""
    health, now = Health(0), 100.0
    for number, (gap, length, what) in enumerate(calls):
        now += gap
        if what == "failed":
            health.failed(now, now - length, str(number), retry=number % 3 == 0)
        elif what == "answered":
            health.answered(now, now - length, retry=number % 3 == 0)
        else:
            health.probing()
            getattr(health, what)(now, now - length)
    return health, now


@given(CALLS, st.lists(SECONDS, max_size=30))
def test_a_retry_waits_for_a_call_that_left_after_its_first_attempt_died(before, late_answers):
    health, now = replay(before)
    health.failed(now + 1, now + 0.5, "unit", retry=False)
    for early in late_answers:
        health.answered(now + 2, now + 1 - early, retry=False)
        assert not health.may_retry("unit", first_attempts_wait=False)
    health.answered(now + 4, now + 3, retry=False)
    assert health.may_retry("unit", first_attempts_wait=True)


@given(CALLS)
def test_whatever_went_before_failures_in_a_row_stop_calls_and_a_probe_is_soon_due(before):
    health, now = replay(before)
    for number in range(FAILURES_TO_BE_DOWN):
        health.failed(now + 1, now + 0.5, f"unit {number}", retry=False)
    assert (health.may_send(), health.retries_at_once) == (False, 1)
    assert now + 1 < health.probe_at <= now + 1 + LONGEST_WAIT_S
    health.probe_answered(now + 3, now + 2)
    assert health.may_send()
    assert not health.may_retry("unit 0", first_attempts_wait=True)
    health.sent()
    assert not health.may_send()


@given(st.lists(st.tuples(SECONDS, st.booleans()), min_size=1), st.integers(1, 64), st.integers(2, 50))
def test_a_throttled_seat_s_calls_keep_to_its_rate_which_never_falls_under_the_floor(replies, places, calls):
    limiter, now = Limiter(), 1.0
    for gap, throttled in [(1, True), *replies]:
        now += gap
        limiter.throttled(now, now - gap / 2, places) if throttled else limiter.answered(now)
        assert limiter.rate >= SLOWEST
    began = now
    for _ in range(calls):
        limiter.sent(now := max(now, limiter.free_at))
    assert now - began >= (calls - 1.5) / limiter.rate - 1e-6
