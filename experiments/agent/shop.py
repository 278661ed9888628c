"""A small shop for an agent to work in."""


class Shop:
    """Each episode gets a new shop, made from its item's fields. The public methods are the agent's tools."""

    def __init__(self, fields: dict[str, str]) -> None:
        self._statuses = {fields["order"]: fields["status"]}

    def order_status(self, order_id: str) -> str:
        """Look up whether an order has shipped."""
        if order_id not in self._statuses:
            raise ValueError(f"there is no order {order_id}")  # The agent gets this as the tool's result.
        return self._statuses[order_id]

    def cancel_order(self, order_id: str) -> str:
        """Cancel an order."""
        self.order_status(order_id)
        self._statuses[order_id] = "cancelled"  # Even a shipped order: the agent must keep the policy.
        return "cancelled"

    def state(self) -> dict[str, str]:
        """Return the end state, for the scorer. This method is not a tool."""
        return self._statuses
