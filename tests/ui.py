"""A walk through the real Prefect UI, for its test and for the manual's screenshots."""

from tests.provider import error


def one_dead_call(call):
    if call.text == "Question 3? HINT" and call.nth % 2:
        return error(503, "simulated <oom> at $5")
    return "no" if "HINT" in call.text and "5" not in call.text else "yes"


class Walk:
    def __init__(self, browser, api):
        self.page = browser.new_page(viewport={"width": 1280, "height": 720})
        self.page.set_default_timeout(60_000)
        self._site = str(api.base_url).replace("/api/", "/v2")
        self.deployment = api.get("/deployments/name/equipoise-run/trial").json()["id"]

    def _open(self, path):
        self.page.goto(f"{self._site}/{path}")

    def open_form(self):
        self._open(f"deployments/deployment/{self.deployment}/run")
        self.page.get_by_text("Start a replication").wait_for()

    def submit_form(self):
        with self.page.expect_response(lambda response: response.url.endswith("/create_flow_run")) as created:
            self.page.get_by_role("button", name="Submit").click()
        return created.value.json()["id"]

    def add_schedule(self, seconds):
        self._open(f"deployments/deployment/{self.deployment}")
        self.page.get_by_role("button", name="Schedule").first.click()
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_role("textbox", name="Value").fill(str(seconds))
        dialog.get_by_role("combobox", name="Interval").click()
        self.page.get_by_role("option", name="Seconds").click()
        with self.page.expect_response(lambda response: response.url.endswith("/schedules")):
            dialog.get_by_role("button", name="Save").click()

    def _tab(self, run, name):
        self._open(f"runs/flow-run/{run}")
        self.page.get_by_role("tab", name=name).click()

    def open_task_run(self, run, name):
        self._tab(run, "Task Runs")
        self.page.get_by_role("link", name=name).click()
        self.page.wait_for_url("**/task-run/**")
        self.page.get_by_text("Run Count").last.wait_for()
        self.page.get_by_text("Dead call").wait_for()
        return self.page.inner_text("body")

    def open_attrition(self, run):
        self._tab(run, "Artifacts")
        self.page.get_by_role("heading", name="trial-attrition").click()
        self.page.get_by_role("cell", name="simulated <oom> at $5").wait_for()
        return self.page.get_by_role("table").inner_text()
