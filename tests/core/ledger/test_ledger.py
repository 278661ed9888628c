"""The ledger, on SQLite and on a real PostgreSQL."""

import re
import threading
from concurrent.futures import ThreadPoolExecutor

import pytest
import sqlalchemy as sa
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext
from hypothesis import given, settings
from hypothesis import strategies as st

from equipoise.errors import InputError
from equipoise.ledger import schema
from equipoise.ledger.calls import Attempt, Call, CallOfUnit, ReplyRow, UnitEnd
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.journal import Entries, commit, in_flight, spent
from equipoise.ledger.owed import exchanges, owed_units
from equipoise.ledger.run import add_run
from equipoise.units.rows import Outcome


@pytest.fixture(params=["sqlite", "postgresql"])
def location(request, tmp_path):
    return (
        tmp_path / "100% odd?" / "ledger.sqlite" if request.param == "sqlite" else request.getfixturevalue("postgres")
    )


@pytest.fixture
def ledger(location):
    with Ledger(location) as opened:
        yield opened


def planned(ledger, units=4):
    run = add_run(
        ledger,
        "trial",
        "run",
        {"format": 1, "design": {"seats": {"s": {}}}, "stages": [{"name": "answer", "judge": False}]},
    )
    ledger.store({"r": b"{}"})
    shared = {
        "slice": 1,
        "arm": "a",
        "variant": "",
        "seat": "s",
        "stratum": "s",
        "draw": 1,
        "request": "r",
        "data": "{}",
    }
    run.plan(
        "answer",
        [shared | {"unit": f"u{n}", "position": n, "block": n, "item": f"q{n}", "cluster": "c"} for n in range(units)],
        {},
        "d",
    )
    calls = [Call(f"u{n}", f"u{n}", 1, "turn", "s", "r", 1, 1) for n in range(units)]
    commit(run, Entries(calls=[CallOfUnit(call.unit, 1, call) for call in calls]))
    return run


def test_the_migrations_give_the_schema(ledger):
    with ledger.begin() as connection:
        context = MigrationContext.configure(connection)
        assert context.get_current_revision() == schema.REVISION
        assert compare_metadata(context, schema.metadata) == []


def test_a_ledger_from_a_later_release_is_refused(ledger, location):
    with ledger.begin() as connection:
        connection.execute(sa.text("UPDATE alembic_version SET version_num = '999'"))
    with pytest.raises(InputError, match="newer Equipoise"):
        Ledger(location)


def test_first_openings_at_once_do_not_race(location):
    with ThreadPoolExecutor(4) as pool:
        opened = list(pool.map(Ledger, [location] * 4))
    assert planned(opened[0]).number == 1
    for one in opened:
        one.close()


@pytest.mark.parametrize("attempt", [Attempt("u0", 2, 3, "r", 1), Attempt("u0", 1, 1, "r", 1)])
def test_a_third_attempt_or_a_repeated_one_is_refused(ledger, attempt):
    run = planned(ledger)
    commit(run, Entries(attempts=[Attempt("u0", 1, 1, "r", 1)]))
    with pytest.raises(LedgerFault):
        commit(run, Entries(attempts=[attempt]))
    assert spent(run) == 1


def test_a_call_in_flight_at_a_crash_counts_as_an_attempt_and_as_spent(ledger):
    run = planned(ledger, 1)
    commit(run, Entries(attempts=[Attempt("u0", 1, 1, "r", 7)]))
    assert [owed.next_call.attempts for owed in owed_units(run, "answer", 1)] == [1]
    commit(run, Entries(attempts=[Attempt("u0", 2, 2, "r", 7)]))
    [owed] = owed_units(run, "answer", 1)
    assert (owed.opening.is_dropped, spent(run)) == (True, 14)


def test_any_text_and_bytes_come_back_intact(ledger):
    run, text, body = planned(ledger, 1), "\ud800\0\u2028'); --", bytes(range(256))
    commit(run, Entries(attempts=[attempt := Attempt("u0", 1, 1, "r", None)]))
    reply = ReplyRow(attempt, "ok", True, False, None, 200, body, {"model": text})
    commit(run, Entries(replies=[reply], ends=[UnitEnd("u0", Outcome.SCORED, None, 0.1, {"text": text}, 1)]))
    assert (run.rows("answer")[0].text, run.rows("answer")[0].score) == (text, 0.1)
    assert [(call["reply"], call["model"]) for call in run.attempts(bodies=True)] == [(body, text)]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(1, 40), st.sampled_from(["answer", "die", "throttle", "crash"]))),
    st.integers(0, 150),
)
@pytest.mark.slow
def test_the_books_balance_whatever_happens(ledger, steps, ceiling):
    run, bill = planned(ledger), 0
    for number, reserved, fate in steps:
        call = next(owed.next_call for owed in owed_units(run, "answer", 1) if owed.id == f"u{number}")
        if call is None:
            continue
        attempt = call.next_attempt(reserved)
        granted, _ = commit(run, Entries(attempts=[attempt]), ceiling)
        assert granted == (bill + reserved <= ceiling)
        charged = granted * {"answer": reserved // 2, "throttle": 0}.get(fate, reserved)
        bill += charged
        if granted and fate != "crash":
            commit(run, Entries(replies=[ReplyRow(attempt, fate, fate != "throttle", fate == "die", charged)]))
    [cell] = run.cells()
    assert sum(cell[outcome] for outcome in Outcome) == cell["planned"] == 4
    assert spent(run) == bill == round(run.totals()["spend_usd"] * 1e12) <= ceiling


def test_the_ceiling_holds_across_connections(ledger, location):
    run, together = planned(ledger, 40), threading.Barrier(4)

    def claim_ten(first):
        with Ledger(location) as own:
            mine = type(run)(own, run.id, run.study, run.kind, run.number, run.lock)
            together.wait()
            attempts = [Attempt(f"u{first + n}", 1, 1, "r", 10) for n in range(10)]
            return sum(commit(mine, Entries(attempts=[attempt]), 255)[0] for attempt in attempts)

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(claim_ten, range(0, 40, 10))) == 25


def test_a_lock_is_held_by_one_at_a_time(ledger, location):
    with Ledger(location) as other:
        with ledger.hold("x") as first, ledger.hold("x") as again, other.hold("x") as second:
            assert (first, again, second) == (True, False, False)
        with other.hold("x") as later:
            assert later


def drop_lock_holders(url):
    """End each connection that holds a lock, as a gateway does with one that has long been idle."""
    holders = (
        "pg_locks JOIN pg_database d ON d.oid = database WHERE locktype = 'advisory' AND datname = current_database()"
    )
    with Ledger(url) as other:
        assert other.scalar(sa.text(f"SELECT count(pg_terminate_backend(pid, 5000)) FROM {holders}"))


def test_a_lost_lock_is_a_fault_until_it_is_let_go(postgres):
    with Ledger(postgres) as ledger:
        with ledger.hold("x"):
            ledger.require_locks()
            drop_lock_holders(postgres)
            for _ in range(2):
                with pytest.raises(LedgerFault, match="run again"):
                    ledger.require_locks()
            with pytest.raises(LedgerFault, match="was lost"), ledger.hold("y"):
                pass
        with ledger.hold("x") as free:
            assert free


def test_each_attempt_asked_for_gives_its_own_request_and_reply_in_order(ledger):
    run = planned(ledger, 60)
    sent = [Attempt(f"u{n}", number, number, f"request {n}", 1) for n in range(60) for number in (1, 2)]
    replies = [ReplyRow(attempt, "ok", True, False, 1, body=repr(attempt[:2]).encode()) for attempt in sent]
    commit(run, Entries({attempt.request: attempt.request.encode() for attempt in sent}, [], sent, replies))
    asked = sent[::-3]
    assert list(exchanges(run, asked)) == [(attempt.request.encode(), repr(attempt[:2]).encode()) for attempt in asked]


def test_the_timetable_is_shared(ledger, location):
    with Ledger(location) as other:
        assert ledger.book("pace", 1000) == 0
        assert 900 < other.book("pace", 1000) <= 1000


def test_postgresql_looks_up_the_rows_of_a_run_that_its_statistics_do_not_know(postgres):
    def sent(ledger):
        run = planned(ledger, 400)
        attempts = [Attempt(f"u{n}", 1, 1, "r", 1) for n in range(400)]
        replies = [ReplyRow(attempt, "ok", True, True, 1) for attempt in attempts]
        commit(run, Entries(attempts=attempts))
        commit(run, Entries(replies=replies, ends=[UnitEnd(attempt.call, Outcome.SCORED) for attempt in attempts]))
        return run

    with Ledger(postgres) as ledger:
        sent(ledger)
        with ledger.begin() as connection:
            connection.exec_driver_sql("ANALYZE")
        run, asked = sent(ledger), []
        sa.event.listen(ledger.engine, "before_cursor_execute", lambda *given: asked.append(given[2:4]))
        assert (run.cells()[0]["scored"], run.totals()["retried"], len(list(run.bills()))) == (400, 0, 400)
        assert (owed_units(run, "answer", 1), in_flight(run, 60), len(list(run.attempts(dead=True)))) == ([], 0, 400)
        assert len(list(exchanges(run, [Attempt(f"u{n}", 1, 1, "r", 1) for n in range(25)]))) == 25
        with ledger.begin() as connection:
            for query, values in list(asked):
                plan = " ".join(connection.exec_driver_sql(f"EXPLAIN ANALYZE {query}", values).scalars())
                assert sum(map(int, re.findall(r"Removed by Join Filter: (\d+)", plan))) <= 400, query


def test_session_settings_are_sent_after_connecting_since_pgbouncer_refuses_them_at_startup(postgres):
    query = "SELECT name, source FROM pg_settings WHERE name ~ '^(synchronous_commit|tcp_keepalives_)'"
    with Ledger(f"{postgres}?options=-c synchronous_commit=off") as ledger:
        ledger.engine.dispose()
        with ledger.engine.connect() as connection:
            connection.exec_driver_sql("SELECT 1")
            connection.rollback()
            assert [source for _, source in connection.exec_driver_sql(query)] == ["session"] * 4
            assert connection.exec_driver_sql("SHOW synchronous_commit").scalar() == "on"
