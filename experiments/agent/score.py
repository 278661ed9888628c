"""The check of what the agent leaves behind. In a file of its own, it can be changed after a run."""

from typing import Any


def ends_right(text: str, fields: dict[str, str], episode: Any) -> bool:
    """Say whether the order ended as the policy requires, whatever the agent told the customer."""
    return bool(episode.state == {fields["order"]: fields["ends_as"]})
