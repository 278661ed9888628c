"""One, two and four Prefect workers, each with 8 calls at once, against a provider that takes half a second."""

from contextlib import ExitStack

from benchmarks.harness import EQUIPOISE, laboratory, measure, provider, report, write_study
from tests.servers import api_client, postgres_server, worker

CALLS = 1_600


def main() -> None:
    with (
        laboratory() as (scratch, prefect),
        api_client(prefect.api, prefect.password) as api,
        postgres_server() as server,
        provider(scratch, 0.5) as url,
    ):
        ledger, rates = f"{server}/postgres", {}
        for count in (1, 2, 4):
            pool = f"pool-{count}"
            api.post("/work_pools/", json={"name": pool, "type": "process"}).raise_for_status()
            with ExitStack() as stack:
                for number in range(count):
                    stack.enter_context(worker(scratch / f"{pool}-{number}", api, pool, ledger))
                rules = f'concurrency = 8\nledger = "{ledger}"\nwork_pool = "{pool}"\nworkers = {count}'
                folder = write_study(scratch / pool, url, CALLS, rules)
                rates[count] = CALLS / measure([*EQUIPOISE, "run", "."], folder, url, CALLS).span_s
        figure = (
            ", ".join(f"{rate:.1f}" for rate in rates.values()) + f" calls a second: {rates[4] / rates[1]:.2f} times"
        )
        report("One, two and four workers", figure, "four reach 3 times one", rates[4] >= 3 * rates[1])


if __name__ == "__main__":
    main()
