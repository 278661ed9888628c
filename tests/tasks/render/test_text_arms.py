import re

import pytest

from equipoise.errors import InputError
from equipoise.tasks.render.text_arms import Locus, Passage, Seam, count_words
from tests.support import shared

TEXT = "Ann met the king, and she said that the king\nhad a son. He hunted. So ended the tale, and she left."
SEAM = {"way_in": Seam(after="she said that", before="the king had")}


def locus(anchor, expression, kind="targeted"):
    return Locus(kind=kind, anchor=anchor, expression=expression, answer="A")


def passage(*loci, seams=SEAM, text=TEXT):
    return Passage(text, seams, loci, "here")


def added_words(marked, edits):
    return count_words(marked.render(edits)) - count_words(marked.render({}))


def test_loci_are_marked_as_listed_and_an_edit_replaces_only_its_seam():
    marked = passage(locus("the king had a son", "the king"), locus("and she said", "she"))
    assert marked.render({"way_in": "\n\nA Tale\n\n"}) == (
        "Ann met the king, and [she]{2} said that\n\nA Tale\n\n[the king]{1}\nhad a son. He hunted. "
        "So ended the tale, and she left."
    )
    assert re.sub(r"\[|\]\{\d\}", "", marked.render({})) == TEXT


def test_a_span_holds_the_edit_alone_though_its_borders_are_marked():
    marked = passage(locus("the king had a son", "the king"), locus("and she said", "she"))
    (span,) = marked.spans()
    assert re.findall(span.pattern, marked.render({"way_in": "\n{{ x }} (.*)\n"})) == ["\n{{ x }} (.*)\n"]


def test_an_expression_is_a_whole_word_where_the_script_has_spaces():
    assert passage(locus("then he", "he"), seams={}, text="And then he left").render({}) == "And then [he]{1} left"
    assert passage(locus("说他走", "他"), seams={}, text="王说他走了").render({}) == "王说[他]{1}走了"


def test_added_words_are_net_and_leave_out_bare_marks():
    marked = passage(seams={"end": Seam(after="He hunted.", before="the tale,")})
    assert added_words(marked, {"end": "\n\n* * *\n\nHere at long last ends "}) == 5 - 2


@pytest.mark.parametrize(
    ("loci", "seams", "fault"),
    [
        ([locus("the king", "king")], {}, r"here.loci\[0\].anchor: .* more than once in the passage"),
        ([locus("the queen", "the")], {}, "anchor: .* is not in the passage"),
        ([locus("and she left", "he")], {}, "expression: .* is not in its anchor"),
        ([locus("the king, and she said that the", "the")], {}, "more than once in its anchor"),
        ([locus("met the king", "the king"), locus("king, and", "king")], {}, r"overlaps that of loci\[0\]"),
        ([locus("said that the king", "that the king")], SEAM, "cuts through its expression"),
        ([], {"s": Seam(after="and she", before="left")}, "seams.s.after: .* more than once"),
        ([], {"s": Seam(after="left", before="Ann")}, "must follow it"),
        ([], SEAM | {"s": Seam(after="Ann", before="hunted")}, 'overlaps the seam "way_in"'),
    ],
)
def test_a_locus_or_seam_that_cannot_be_placed_is_named(loci, seams, fault):
    with pytest.raises(InputError, match=fault):
        passage(*loci, seams=seams)


def test_a_passage_may_not_hold_markers_of_its_own():
    with pytest.raises(InputError, match=r"holds \{3\}"):
        passage(text=TEXT + " {3}")


@pytest.mark.parametrize(
    ("edit", "faults"),
    [
        (" Daily [He]{1} ", []),
        (" The son ", ["carries {1} 0 times"]),
        (" [He]{1} and [He]{1} ", ["carries {1} 2 times"]),
        (" [The son]{1} ", ["on other words"]),
        (" [He]{1} {2} ", ["no such locus"]),
    ],
)
def test_an_edit_over_a_locus_must_carry_its_marker(edit, faults):
    marked = passage(locus("He hunted", "He"), seams={"s": Seam(after="a son.", before="hunted")})
    found = list(marked.marker_faults({"s": edit}))
    assert len(found) == len(faults) and all(map(str.__contains__, found, faults))


def test_only_an_edit_within_its_anchor_disturbs_a_control_locus():
    marked = passage(locus("said that the king", "the king", "control"), locus("and she said that", "she", "control"))
    assert list(marked.edited_controls({"way_in": "\n\n"})) == [(1, "way_in")]
    assert list(marked.edited_controls({"way_in": " "})) == []


def test_a_hard_wrapped_translation_can_lose_its_heading():
    text = shared("data/nights/payne_yunan_duban.txt").read_text()
    seam = Seam(after='replied, "Know, O King, that', before="There was once a King's son")
    marked = passage(locus("whereupon the King sent for the latter", "the latter"), seams={"s": seam}, text=text)
    bare = marked.render({"s": " "})
    assert "O King, that There was once a King's son" in bare and "sent for\n[the latter]{1} and" in bare
    assert added_words(marked, {"s": " "}) == -len(["The", "King's", "Son", "and", "the", "Ogress."])
