"""A walk through the real Prefect UI, for its test and for the manual's screenshots."""

import re

from tests.provider import error

# With no GPU, a flow run's graph would take a whole core to redraw.
SLOW_FRAMES = """
requestAnimationFrame = draw => setTimeout(() => draw(performance.now()), 500);
cancelAnimationFrame = clearTimeout.bind(window);
"""


def sign_in(browser, link):
    """Follow the link that `serve` prints, and return the browser's context, which is then signed in."""
    context = browser.new_context(viewport={"width": 1280, "height": 720}, reduced_motion="reduce")
    context.set_default_timeout(90_000)
    context.add_init_script(SLOW_FRAMES)
    page = context.new_page()
    page.goto(link)
    page.get_by_role("link", name="Deployments").wait_for()
    page.close()
    return context


def one_dead_call(call):
    if call.text == "Question 3? HINT" and call.nth % 2:
        return error(503, "simulated <oom> at $5")
    return "no" if "HINT" in call.text and "5" not in call.text else "yes"


class Walk:
    def __init__(self, context, api, study="trial"):
        self.page = context.new_page()
        self._site = str(api.base_url).replace("/api/", "/v2")
        self.deployment = api.get(f"/deployments/name/equipoise-run/{study}").json()["id"]

    def _open(self, path):
        self.page.goto(f"{self._site}/{path}")

    def open_form(self):
        self._open(f"deployments/deployment/{self.deployment}/run")
        self.page.get_by_text("Start a replication").wait_for()

    def submit_form(self, *, new=False):
        if new:
            self.page.get_by_text("New run (Optional)").wait_for()
            self.page.get_by_role("switch").first.click()
        return self._click(self.page.get_by_role("button", name="Submit"), "/create_flow_run")["id"]

    def _click(self, control, path):
        with self.page.expect_response(lambda one: one.request.method != "GET" and re.search(path, one.url)) as got:
            control.click()
        assert got.value.ok, got.value.text()
        return got.value.status != 204 and got.value.json()

    def add_schedule(self, seconds):
        self._open(f"deployments/deployment/{self.deployment}")
        self.page.get_by_role("button", name="Schedule").first.click()
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_role("textbox", name="Value").fill(str(seconds))
        dialog.get_by_role("combobox", name="Interval").click()
        self.page.get_by_role("option", name="Seconds").click()
        self._click(dialog.get_by_role("button", name="Save"), "/schedules")

    def switch_off_schedule(self):
        self._open(f"deployments/deployment/{self.deployment}")
        self._click(self.page.get_by_role("switch", name=re.compile("toggle .*seconds")), "/schedules/")

    def choose(self, run, control):
        """Open the dialog of Cancel, Pause, Delete, Retry or Resume, from the flow run's menu."""
        self._open(f"runs/flow-run/{run}")
        self.page.get_by_role("button", name="Open menu").first.click()
        self.page.get_by_role("menuitem", name=control).click()
        return self.page.get_by_role("alertdialog").or_(self.page.get_by_role("dialog"))

    def confirm(self, dialog):
        button = dialog.get_by_role("button", name=re.compile("Cancel Flow Run|Pause|Delete|Retry|Resume|Submit"))
        for name in dialog.get_by_role("textbox").all() if "Delete" in button.inner_text() else ():
            name.fill(name.get_attribute("placeholder"))
        self._click(button, "/set_state|/resume|/flow_runs/[-0-9a-f]{36}$")
        self.page.goto("about:blank")  # Or it would keep asking the server.

    def press(self, run, control):
        self.confirm(self.choose(run, control))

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

    def open_artifact(self, run, key):
        self._tab(run, "Artifacts")
        self.page.get_by_role("heading", name=key).click()

    def follow(self, words):
        self.page.get_by_role("link", name=words).click()
        self.page.wait_for_url("**/*.html")
        return self.page.inner_text("body")

    def open_attrition(self, run):
        self.open_artifact(run, "trial-attrition")
        self.page.get_by_role("cell", name="simulated <oom> at $5").wait_for()
        return self.page.get_by_role("table").inner_text()
