"""The `[pipeline]` table."""

from typing import Annotated

from pydantic import Field

from equipoise.design.adapter import Adapter
from equipoise.io.template_files import TemplateText


class Options(Adapter):
    """The study file's `[pipeline]`."""

    source: str = "source"
    """The item's field that the maker transforms, and that the gate compares the product with."""
    origin: str = "origin"
    """The item's field that says where it came from. The menus are drawn from its values."""
    maker: str
    """The maker's seat."""
    attackers: Annotated[list[str], Field(min_length=1)]
    """The attackers' seats."""
    make: TemplateText
    """The maker's prompt: a template over the item's fields and the arm's values."""
    remake: TemplateText = "An earlier version was rejected, because {{ reason }}. Write a new one."
    """Follows `make` after a rejection. It also sees the gate's `reason` and the rejected `product`."""
    choose: TemplateText = (
        "{{ product }}\n\nWhich of these was the text above made from?\n{{ menu }}\n\nAnswer with one letter."
    )
    """The forced choice. It sees `product`, `menu`, and the item's fields but for its source and origin."""
    describe: TemplateText = "{{ product }}\n\nWhat was the text above made from? Answer in one sentence."
    """The question in free text, which `[score]` grades. Without `[score]` it is not asked."""
    menu_size: Annotated[int, Field(ge=2, le=26, strict=True)] = 4
    """The most entries on a menu, the right one among them."""
    gate: str | None = None
    """Your own gate, as "file.py:function". By default, the gate that detects copying."""
    cut_off_fails: bool = True
    """Whether a maker's or an attacker's reply that the output cap cut off is a model failure."""
