import pytest

from equipoise.io.tables import Fields
from equipoise.tasks.render.rerolls import Wordings, lost_terms
from equipoise.tasks.render.templates import Template
from equipoise.units.rows import Item


@pytest.mark.parametrize(
    ("wording", "lost"),
    [
        ("ANA hid o’neil's\nice  pick.", []),
        ("Anabel hid O'Neil's ice pick.", ["Ana"]),
        ("Ana hid his awl.", ["O'Neil", "ice pick"]),
    ],
)
def test_a_term_is_lost_when_the_original_has_it_whole_and_the_wording_does_not(wording, lost):
    assert lost_terms("Ana took O'Neil's ice pick.", wording, ["Ana", "O'Neil", "ice pick", "rope", " ", "Ana"]) == lost


def test_a_wording_takes_the_originals_place_and_stays_text():
    ask, style = Template("{{ STORY }} Who?", "ask"), Template("like {{ era }}", "style")
    wordings = Wordings(
        "story",
        Template("{{ style }}: {{ story }}", "rewrite"),
        ask,
        lambda arm, item: Fields(style=style.render(item.fields)),
    )
    item = Item("a", "a", Fields({"Story": "A tale.", "era": "1850"}))
    prompts = [wordings.rewriting(item, "old"), wordings.asking(item), wordings.asking(item, "{{ era }}")]
    assert [one.messages[0].content for one in prompts] == ["like 1850: A tale.", "A tale. Who?", "{{ era }} Who?"]
