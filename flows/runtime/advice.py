"""Messages name commands. For a flow run that the UI can start and retry, a further sentence names its controls."""

from equipoise.errors import DesignChanged, Stopped

RETRY = "In the Prefect UI, press Retry to run again."
NEW_RUN = (
    'For a new run in the Prefect UI, choose Run and Custom run, switch on "New run" and fill in "Reason". '
    '"Reuse replies" does what --reuse does.'
)


def controls_for(ending: object) -> str:
    """Return the sentence that says how to go on in the UI after a flow run has ended in this way, or nothing."""
    if isinstance(ending, DesignChanged):
        return NEW_RUN
    return RETRY if isinstance(ending, Stopped) else ""
