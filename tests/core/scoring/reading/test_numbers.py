"""The right readings here are model-labelled."""

from fractions import Fraction

import pytest
from hypothesis import given
from hypothesis import strategies as st

from equipoise.scoring.reading.numbers import read_number
from equipoise.scoring.reading.numerals import as_number


def misread(cases):
    found = {text: (answer := read_number(text)) and answer.value for text in cases}
    return {text: str(found[text]) for text, right in cases.items() if found[text] != (right and Fraction(right))}


WRITTEN = {
    "1250": [
        "$1,250.00",
        r"1{,}250",
        r"1,\!250",
        r"1\,250",
        r"1\ 250",
        "1 250",
        "1\u202f250",
        "1'250",
        "1.25e3",
        "１２５０",
    ],
    "1234567": ["1 234 567", "12,34,567", r"\$1{,}234{,}567", r"1\;234\;567", "1\u00a0234\u00a0567"],
    "3/4": [
        "3/4",
        "3 / 4",
        "¾",
        "3⁄4",
        r"\frac34",
        r"\frac 3 4",
        r"\dfrac{3}{4}",
        r"\tfrac3{4}",
        ".75",
        r"\frac{ 1.5 }{2}",
    ],
    "-3/4": [r"-\frac{3}{4}", r"\frac{-3}{4}", r"\frac{3}{-4}", r"- \frac{3}{4}", "−0.75", "-.75", "–3/4"],
    "7/2": ["3 1/2", "3½", r"3\frac12", r"3 \frac{1}{2}", "3 and 1/2", r"3\,\tfrac{1}{2}", "three point five"],
    "-7/2": ["-3 1/2", r"-3\frac{1}{2}"],
    "1024": ["2^10", "2^{10}", "2**10", "2¹⁰"],
    "-9": ["-3^2", "−9", "‑9", "-$9", "$-9", "negative 9", "minus nine", "－9"],
    "0.0045": [r"4.5 \times 10^{-3}", "4.5 x 10^-3", "4.5×10⁻³", r"4.5\cdot10^{-3}", "4.5E-3", "4.5 * 10^(-3)"],
    "2500000": ["2.5 million", "$2.5M", r"2.5 \text{ million}", "2.5 Million people", "250万", "25 lakh"],
    "45": [
        "45%",
        r"45\%",
        "45°",
        r"45^\circ",
        r"45^{\circ}",
        "45cm",
        "45 cm²",
        r"45 \text{ m}^2",
        "45 km/h",
        "forty-five",
        "٤٥",
    ],
    "305": ["three hundred and five", r"\textbf{305}", r"\mathbf{305}", "`305`", "_305_", "+305", "x = 305"],
    None: [
        *(
            r"2\sqrt{3}",
            "2√3",
            r"\sqrt{2}",
            r"3\pi",
            "π/2",
            r"\frac{\pi}{2}",
            r"\frac{\sqrt{3}}{2}",
            r"\frac{x}{2}",
            "2^x",
        ),
        *(
            "3:45",
            "1/0",
            "3,5",
            "1.2.3",
            "12/25/2020",
            "9^{9999}",
            "1e999",
            "2x + 1",
            "3 + 4",
            r"1 + \sqrt{2}",
            "(3, 4)",
        ),
        *(
            "3 or 4",
            "3-4",
            "3 to 4",
            r"0.\overline{3}",
            "two and a half",
            "two thirds",
            "2^{1/2}",
            r"\log 2",
            "1" * 200,
            r"5 \pm 2",
        ),
    ],
}


@pytest.mark.parametrize(
    "form", ["{}", "The answer is {}.", "It took 6 steps.\n\\boxed{{{}}}", "Answer: **{}**\nI tried 6 ways."]
)
def test_a_number_is_read_whole_or_not_at_all(form):
    assert misread({form.format(text): value for value, texts in WRITTEN.items() for text in texts}) == {}


def test_what_a_reply_marks_outranks_its_other_numbers():
    cases = {
        '{"answer": 12, "confidence": 0.9}': 12,
        '{"Final Answer": "12 apples", "steps": [{"answer": 3}]}': 12,
        '{"steps": [{"answer": 3}], "answer": 12}': 12,
        '```json\n{"reasoning": "The answer is 3?\nNo: \\frac{24}{2}", "answer": "\\frac{24}{2}"}\n```': 12,
        '{"reasoning": "He said "3" twice", "answer": "12", "checks": 2}': 12,
        "{'answer': 12, 'tries': 2}": 12,
        '{"reasoning": "3 and 4", "answer": null}': None,
        "<answer>\n12\n</answer>\nIt took 3 steps.": 12,
        "3 × 4\n<answer>12": 12,
        "Answer: 10\nWait, I forgot 2.\nAnswer: 12": 12,
        "**Final Answer**\n\n12\n\nThis took 3 steps.": 12,
        "### Answer\n$$\n12\n$$\nFound in 3 steps": 12,
        "**Answer:** 12 (3 boxes of 4)": 12,
        "The answer is 3 + 9 = 12, in 2 steps.": 12,
        "The answer is 12, since 3 × 4 = 12 and 12 + 1 = 13.": 12,
        "The answer is 12. If there were 5 boxes, the answer would be 20.": 12,
        "The answer is 12. A common wrong answer is 7.": 12,
        "The answer is not 7, it is 12.": 12,
        "Answer: She has 12 eggs in 3 boxes.\n\nExplanation: each holds 4.": 12,
        "Answer: She has 3 boxes. Each holds 4. So she has 12 eggs.": 12,
        "The answer is twelve, from 3 boxes of 4.": 12,
        "3 × 4 = 12\n#### 12\nI used 2 steps": 12,
        r"\boxed{3 \times 4 = 12}": 12,
        r"\boxed{\frac{1}{3} \approx 0.33}": "1/3",
        r"\boxed{\textbf{(B)}\ 12}": 12,
        r"First \boxed{3}, and in the end \boxed{12 \text{ eggs}} in 2 days.": 12,
        "<|begin_of_box|>12<|end_of_box|> after 3 tries": 12,
        "She has **12 eggs** in 3 boxes of 4.": 12,
        "There are 3 boxes of 4. The answer is unknown.": None,
        "3 个盒子,每个 4 个。答案:12个,共2步。": 12,
        "答えは12です。": 12,
        "정답은 12입니다.": 12,
        "La respuesta es 12, con 3 cajas.": 12,
    }
    assert misread(cases) == {}


def test_the_working_marks_nothing():
    cases = {
        "Ana's grade is 80 and Bo's is 90.\nTheir mean is 85.": 85,
        "The first rating: 4. The second: 2. The sum is 6.": 6,
        "#### 1. Add the boxes\n3 + 4 = 7\n#### 2. Double it\nThat makes 14.": 14,
        "#### Step 1\nThere are 7.\n#### Step 2\nTwice that is 14.": 14,
        "#### 2 ways to count\nBoth give 14.": 14,
        "**Step 1:** 3 + 4 = 7\n**Step 2:** 7 × 2 = 14": 14,
        "**Step 1**\n3 + 4 = 7\n\n**Step 2**\n7 × 2 = 14": 14,
        "1. **Cost of 3 pens**: $6\n2. **Cost of 4 pads**: $8\n\nShe pays $14.": 14,
        "Each costs **$7**. So two cost $14.": 14,
        "She starts with **7** pens.\nShe buys **3** more.\nIn total she has **10**.": 10,
        "To find the answer: 3 pens cost 6. Then 7 cost 14.": 14,
        "The answer is the sum of the two. They are 6 and 8, which makes 14.": 14,
    }
    assert misread(cases) == {}


def test_a_sentence_is_read_for_the_number_that_it_is_about():
    cases = {
        "There are 3 bars above 50.": 3,
        "Three bars are taller than 50.": 3,
        "2 of the 9 models score at least 80%.": 2,
        "In 2019, 7 shops opened.": 7,
        "Sales peaked at 70 in 2019.": 70,
        "The gap is 7 years.\n\nHe was born in 1452. She was born in 1459.": 7,
        "There are 4 shops.\n\nShop A sold 51. Shop B sold 60.": 4,
        "There are 4 shops. They sold 51, 60, 72 and 80 units.": 4,
        "There are 4 such shops:\n- A: 51\n- B: 60\n- C: 72\n- D: 80": 4,
        "12\n\nEach of 3 boxes holds 4.": 12,
        "12. Each box holds 4.": 12,
        "She has 12 eggs. This is because each box holds 4.": 12,
        "It is 12 because 3 boxes hold 4 each.": 12,
        "Since each box holds 4, she has 12.": 12,
        "Each box holds 4, so she has 12 eggs after 3 days.": 12,
        "She earns $18 for 9 eggs.": 18,
        "It takes 12 hours to paint 3 rooms.": 12,
        "The mean is 3.14 (to 2 decimal places).": "3.14",
        "It is 18, not 20.": 18,
        "Jan has 16 eggs.\n\nShe eats 3, and 16 - 3 = 13.\n\nShe has 13 left.": 13,
        "Jan has 16 eggs. She eats 3. She has 13 left.": 13,
        "Jan has 16 eggs.\n\nShe eats 3 of them.\n\nShe has 13 left.": 13,
        "He has 5 apples.\n\nHe buys 3 more.\n\nNow he has 8. Enjoy!": 8,
        "A ticket costs $5.\n\nFour tickets cost $20.": 20,
        "It costs $20.\n\nThis is because each ticket is $5.": 20,
        "The answer is —7.": -7,
        "The total—7—is small.": 7,
        "So x = 5.\nCheck: 2 × 5 + 1 = 11.": 5,
        "That leaves 13. Shall I show 2 other ways?": 13,
        "GPT-4 got 7.": 7,
        "The year was 1969.": 1969,
        "It happened in 1969.": 1969,
        "共有42个苹果。": 42,
        "There are seven.": 7,
        "I cannot do this one.": None,
        "No one can say.": None,
        "": None,
    }
    assert misread(cases) == {}


def test_a_guess_is_told_from_a_marked_answer():
    replies = ["12", "Answer: 12", "It is **12**, from 3.", "She has 12.", "She had 15. She ate 3. She has 12."]
    assert [read_number(text).marked for text in replies] == [True, True, True, True, False]


@given(st.decimals(-(10**9), 10**9, places=2), st.sampled_from(["{:,}", "So it is {}.", "Answer: **{:,}** dollars"]))
def test_any_written_amount_is_read_back(amount, form):
    assert read_number(form.format(amount)).value == Fraction(amount) == as_number(f"{amount:,}")


def test_a_target_is_one_number_and_nothing_else():
    targets = ["1,000", " 50% ", r"$\frac{1}{2}$", "$5", "1e-05", "5 apples", "3 or 4", "nan", "", "3,5"]
    assert list(map(as_number, targets)) == [1000, 50, Fraction(1, 2), 5, Fraction(1, 10**5), *[None] * 5]


def test_the_line_above_is_no_part_of_a_number():
    assert not misread({"So 3 + 4 = 7.\n7": 7, "She pays 12.\n15 are left.": 15, "Answer - 15": 15})


def test_an_amount_in_two_units_is_neither_of_its_numbers():
    replies = ["The answer is 5 feet 3 inches.", "It takes 2 hours and 30 minutes.", "Answer: 1 million 200 thousand"]
    assert not misread(dict.fromkeys(replies) | {"It takes 2 hours and 30 minutes. So it is 150 minutes.": 150})


def test_scales_bounds_refusals_and_second_thoughts():
    cases = {
        "She will have 45 stickers left after giving 15 to her friend.": 45,
        "The probability is 3/8, or 37.5%.": "3/8",
        "The answer is 1.2 bn.": 1200000000,
        "The answer is $3.5m.": 3500000,
        "The answer is half a million.": None,
        "The answer is a quarter of a million.": None,
        "答案是负5。": -5,
        "答案是3分之2": None,
        "答案是5百万": 5000000,
        "答えはマイナス3です。": -3,
        "La respuesta es 2 millones.": None,
        "Die Antwort ist 3 Millionen.": None,
        "The answer is 3 millions": 3000000,
        "The answer is 2 squared.": None,
        "The answer is 2 to the power of 10.": None,
        "The answer is 3 over 4.": None,
        "The answer is 3 tenths.": None,
        "\\boxed{- 5}": -5,
        "x = - 12": -12,
        "\\boxed{x > 3}": None,
        "\\boxed{x \\le 3}": None,
        "\\boxed{3 - i}": None,
        "\\boxed{2\\theta}": None,
        "\\boxed{\\infty}\nWe tried 3 values.": None,
        "I'm sorry, but I can't determine that. The problem gives only 2 of the sides.": None,
        "There isn't enough information to answer. We know that Tom has 5 apples, but not how many Sue has.": None,
        "As an AI with a knowledge cutoff of 2023, I cannot answer that.": None,
        "The total is 42.\n\nConfidence: 95%": 42,
        "The total is 42. I am 95% confident.": 42,
        "Answer in dollars: 18. That took 3 steps.": 18,
        "Final answer → 18\n\n(We used 3 steps.)": 18,
        "The answer is 8. Wait, no. Let me recompute: 3 × 3 = 9. So it's 9.": 9,
        "The answer is 8.\n\nActually, I made a mistake: 3 × 3 = 9, so the total is **9**.": 9,
        "**Answer:**\n\nFirst, 3 × 4 = 12.\n\nThen 12 + 5 = 17.\n\nSo she has 17 apples.": 17,
        "Answer:\n\nEach box has 4 eggs.\n\nThere are 3 boxes, so 12 eggs.": 12,
        "So Josh made a profit of $70,000 on a $130,000 investment.": 70000,
        "5050 is the sum of the first 100 positive integers.": 5050,
        '{"answer": {"value": 42, "unit": "m", "precision": 2}}': 42,
        '{"explanation": "3 x 4 = 12, minus 2", "value": 10, "confidence": 0.9}': 10,
        '{"total": 10, "confidence": 0.9}': 10,
        '{"reasoning": "so the answer is 5... no, 6", "final_answer": "6"': 6,
        "The roots are \\boxed{2} and \\boxed{3}.": None,
        "The answer is 12. Earlier I made a mistake by computing 3 + 4 = 7.": 12,
        "**Answer:** Tom pays $14.\n\n**Steps:**\nPads cost 8, so each pad is 2.": 14,
        "With z = 1.96, the confidence level is 95%.": 95,
        'The call returns {"result": 3}. Multiply by 4.\n\nFinal answer: 12': 12,
        '{"steps": [{"answer": 3}], "why": "he said "no"", "answer": 9}': 9,
        "So 12 students scored 90 or higher.": 12,
        "The answer is 50% or 51%.": None,
        "She saves $300 over 12 months.": 300,
    }
    assert misread(cases) == {}
