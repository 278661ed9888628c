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
from equipoise.ledger.database import Ledger, LedgerFault
from equipoise.ledger.journal import Claim, OutcomeRow, ReplyRow, commit, in_flight, owed_units, spent
from equipoise.ledger.run import add_run
from equipoise.units import Outcome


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
    run = add_run(ledger, "trial", "run", {"format": 1, "design": {"seats": {}}, "stages": [{"name": "answer"}]})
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


@pytest.mark.parametrize("claim", [Claim("u0", 2, 3, "r", 1), Claim("u0", 1, 1, "r", 1)])
def test_a_third_attempt_or_a_second_claim_is_refused(ledger, claim):
    run = planned(ledger)
    commit(run, claims=[Claim("u0", 1, 1, "r", 1)])
    with pytest.raises(LedgerFault):
        commit(run, claims=[claim])
    assert spent(run) == 1


def test_a_call_in_flight_at_a_crash_counts_as_an_attempt_and_as_spent(ledger):
    run = planned(ledger, 1)
    commit(run, claims=[Claim("u0", 1, 1, "r", 7)])
    assert [owed.attempts for owed in owed_units(run, "answer", 1)] == [1]
    commit(run, claims=[Claim("u0", 2, 2, "r", 7)])
    assert owed_units(run, "answer", 1) == []
    assert (run.rows("answer")[0].outcome, spent(run)) == (Outcome.DROPPED, 14)


def test_any_text_and_bytes_come_back_intact(ledger):
    run, text, body = planned(ledger, 1), "\ud800\0\u2028'); --", bytes(range(256))
    commit(run, claims=[claim := Claim("u0", 1, 1, "r", None)])
    commit(
        run,
        [
            ReplyRow(
                claim,
                "ok",
                True,
                False,
                None,
                200,
                body,
                {"model": text},
                OutcomeRow("u0", Outcome.SCORED, 1, 0.1, {"text": text}),
            )
        ],
    )
    assert (run.rows("answer")[0].text, run.rows("answer")[0].score) == (text, 0.1)
    assert [(call["reply"], call["model"]) for call in run.attempts(bodies=True)] == [(body, text)]


@settings(max_examples=25)
@given(
    st.lists(st.tuples(st.integers(0, 3), st.integers(1, 40), st.sampled_from(["answer", "die", "throttle", "crash"]))),
    st.integers(0, 150),
)
def test_the_books_balance_whatever_happens(ledger, steps, ceiling):
    run, bill = planned(ledger), 0
    for number, reserved, fate in steps:
        owed = next((one for one in owed_units(run, "answer", 1) if one.id == f"u{number}"), None)
        if owed is None:
            continue
        claim = Claim(owed.id, owed.sendings + 1, owed.attempts + 1, "r", reserved)
        granted, _ = commit(run, claims=[claim], ceiling=ceiling)
        assert granted == (bill + reserved <= ceiling)
        charged = granted * {"answer": reserved // 2, "throttle": 0}.get(fate, reserved)
        bill += charged
        outcome = (
            Outcome.SCORED if fate == "answer" else Outcome.DROPPED if (fate, claim.attempt) == ("die", 2) else None
        )
        if granted and fate != "crash":
            commit(
                run,
                [
                    ReplyRow(
                        claim,
                        fate,
                        fate != "throttle",
                        fate == "die",
                        charged,
                        ending=outcome and OutcomeRow(owed.id, outcome),
                    )
                ],
            )
    [cell] = run.cells()
    assert sum(cell[outcome] for outcome in Outcome) == cell["planned"] == 4
    assert spent(run) == bill == round(run.totals()["spend_usd"] * 1e12) <= ceiling


def test_the_ceiling_holds_across_connections(ledger, location):
    run, together = planned(ledger, 40), threading.Barrier(4)

    def claim_ten(first):
        with Ledger(location) as own:
            mine = type(run)(own, run.id, run.study, run.kind, run.number, run.lock)
            together.wait()
            return sum(commit(mine, claims=[Claim(f"u{first + n}", 1, 1, "r", 10)], ceiling=255)[0] for n in range(10))

    with ThreadPoolExecutor(4) as pool:
        assert sum(pool.map(claim_ten, range(0, 40, 10))) == 25


def test_a_lock_is_held_by_one_at_a_time(ledger, location):
    with Ledger(location) as other:
        with ledger.hold("x") as first, ledger.hold("x") as again, other.hold("x") as second:
            assert (first, again, second) == (True, False, False)
        with other.hold("x") as later:
            assert later


def test_the_timetable_is_shared(ledger, location):
    with Ledger(location) as other:
        assert ledger.book("pace", 1000) == 0
        assert 900 < other.book("pace", 1000) <= 1000


def test_postgresql_looks_up_the_rows_of_a_run_that_its_statistics_do_not_know(postgres):
    def sent(ledger):
        run = planned(ledger, 400)
        commit(run, claims=(claims := [Claim(f"u{n}", 1, 1, "r", 1) for n in range(400)]))
        commit(
            run, [ReplyRow(one, "ok", True, True, 1, ending=OutcomeRow(one.unit, Outcome.SCORED, 1)) for one in claims]
        )
        return run

    with Ledger(postgres) as ledger:
        sent(ledger)
        with ledger.begin() as connection:
            connection.exec_driver_sql("ANALYZE")
        run, asked = sent(ledger), []
        sa.event.listen(ledger.engine, "before_cursor_execute", lambda *given: asked.append(given[2:4]))
        assert (run.cells()[0]["scored"], run.totals()["retried"], len(list(run.bills()))) == (400, 0, 400)
        assert (owed_units(run, "answer", 1), in_flight(run, 60), len(list(run.attempts(dead=True)))) == ([], 0, 400)
        with ledger.begin() as connection:
            for query, values in list(asked):
                plan = " ".join(connection.exec_driver_sql(f"EXPLAIN ANALYZE {query}", values).scalars())
                assert sum(map(int, re.findall(r"Removed by Join Filter: (\d+)", plan))) <= 400, query
