import pytest

from equipoise.errors import InputError
from equipoise.io.cells import parse_nested
from equipoise.io.tables import read_table
from equipoise.tasks.render.templates import Template
from tests.support import edit, run_plain, write_study

CSV = """id,contexts,flag,bit,meta,note,rate,empty
a,"['dog',  ""hound""]",FALSE,0,"{'title': 'T', 'tags': ['x']}",False,35%,[]
b,[],TRUE,1,{},[citation needed],7%,[]
"""
FIRST, SECOND = read_table(CSV.encode(), "items.csv").rows


@pytest.mark.parametrize(
    ("source", "text"),
    [
        ("{{ contexts[0] }} {{ contexts[-1] }} {{ contexts.1 }}", "dog hound hound"),
        ("{% for text in contexts %}{{ loop.index }}/{{ loop.length }} {{ text }};{% endfor %}", "1/2 dog;2/2 hound;"),
        ("{{ contexts | join('+') }} {{ contexts | length }} {{ contexts | last }}", "dog+hound 2 hound"),
        (
            "{{ contexts | reverse | join }} {{ contexts[:1] | join }} {{ ', '.join(contexts) }}",
            "hounddog dog dog, hound",
        ),
        ("{{ 'dog' in contexts }} {{ 'do' in contexts }} {{ (contexts + ['x'])[2] }}", "True False x"),
        ("{{ contexts | lettered }}", "A. dog\nB. hound"),
        (
            "{{ meta.title }} {{ meta['tags'][0] }} {% for key, _ in meta.items() %}{{ key }}{% endfor %}",
            "T x titletags",
        ),
        ("{% if flag or bit or empty %}yes{% else %}no{% endif %}", "no"),
        ("{{ flag == false }} {{ flag is false }} {{ flag == 'FALSE' }} {{ not flag }}", "True True True True"),
        ("{{ rate | float }} {{ flag | int }} {{ bit | int + 1 }}", "0.35 0 1"),
    ],
)
def test_a_template_uses_a_cell_as_the_value_that_it_holds(source, text):
    assert Template(source, "prompt.user").render(FIRST) == text


@pytest.mark.parametrize("row", [FIRST, SECOND])
@pytest.mark.parametrize(
    "source",
    [
        "{{ X }}",
        "{{ X | trim }}",
        "{{ X ~ '!' }}",
        "{{ X + '!' }}",
        "{{ '%s' % X }}",
        "{{ X.strip() }}",
        "{{ X | truncate(12, true, '', 0) }}",
        "{{ X | upper }}",
        "{{ X | tojson }}",
        "{{ X | indent }}",
        "{{ X | replace('o', '0') }}",
        "{{ X.split(',')[0] }}",
        "{{ X | string }}",
        "{{ '{}'.format(X) }}",
    ],
)
def test_a_cell_prints_as_it_was_typed(row, source):
    for name, cell in row.items():
        template = Template(source.replace("X", name), "prompt.user")
        assert template.render(row) == template.render({name: str(cell)}), name


def test_false_among_other_words_and_brackets_around_prose_stay_text():
    assert Template("{% if note %}{{ note[0] }}{% endif %}", "prompt.user").render(FIRST) == "F"
    assert Template("{% if flag %}{{ note[:4] }}{% endif %}", "prompt.user").render(SECOND) == "[cit"


@pytest.mark.parametrize(
    "source", ["{{ note[0] }}", "{% for text in note %}{{ text }}{% endfor %}", "{{ note | join }}"]
)
def test_a_cell_that_only_looks_like_a_list_is_not_split_into_characters(source):
    with pytest.raises(InputError, match="is not a list"):
        Template(source, "prompt.user").render(SECOND)


@pytest.mark.parametrize("cell", ["['a b',\u00a0'c’d']", "[“a b”, “c’d”]", "[‘a b’, ‘c’d’]", "['a b'\n 'c’d']"])
def test_a_list_is_read_as_a_spreadsheet_leaves_it(cell):
    assert parse_nested(cell) == ["a b", "c’d"]


def test_listed_targets_in_a_csv_file_are_shuffled_scored_and_verified(tmp_path, provider):
    folder = write_study(tmp_path, provider.url)
    rows = "".join(f"""q{n},Which {n}?,"['cat', 'dog', 'hound']","['B', 'C']"\n""" for n in range(8))
    (folder / "items.csv").write_text("id,question,options,answer\n" + rows)
    edit(folder, '{{ hint }}"', '{{ hint }}\\n{{ options | lettered }}"\nshuffle = "options"')
    edit(folder, 'kind = "exact"', 'kind = "choice"\nchoices = "options"')
    provider.answer = lambda call: call.text[call.text.index("cat" if "HINT" in call.text else "hound") - 3]
    result = run_plain(folder)
    assert (result["contrasts"][0]["estimate"], result["verification"]["verified"]) == (-1, True)
