"""The right readings here are model-labelled."""

from fractions import Fraction

from equipoise.scoring.reading.grades import read_grade


def misread(cases, low, high):
    found = {text: (answer := read_grade(text, low, high)) and answer.value for text in cases}
    return {text: found[text] for text in cases if found[text] != cases[text]}


def test_the_grade_is_told_from_the_scale_and_from_counts():
    replies = [
        *(
            "4",
            "4.",
            "4/5",
            "4 out of 5",
            "4 of 5",
            "**4**",
            "Four",
            "4 - good, with 1 slip",
            "4. It misses 1 point.",
            "[[4]]",
        ),
        '{"reason": "It has 2 slips. Score: 3 would be harsh", "rating": "4/5"}',
        '{"evaluation": {"score": 4, "errors": 1}}',
        '{"clarity": {"score": 2}, "overall_score": 4}',
        '{"helpfulness": 4, "why": "1 slip"}',
        "<score>4</score> It has 2 slips.",
        "Feedback: 2 slips. [RESULT] 4",
        "Score (1-5): 4",
        "Score (out of 5): 4",
        "Score [1–5]: 4",
        "**Score:** 4/5\n\nIt covers 2 of 3 themes.",
        "## Rating\n4\n\nIt has 2 slips.",
        "On a scale of 1 to 5, I give it a 4.",
        "On a scale from 1 (poor) to 5 (great), this is a 4.",
        "I would rate this response a 4 out of 5, for its 2 slips.",
        "I rate it 4 stars. It has 2 slips.",
        "It deserves a 4. To get a 5 it needs sources.",
        "Score: 4. A score of 5 would need sources.",
        "Score: 4 (1 = poor, 5 = great)",
        "Clarity: 5\nAccuracy: 3\nOverall: 4",
        "Clarity score: 5\nAccuracy score: 3\nScore: 4",
        "Score: 3\nOn reflection that is harsh.\nFinal score: 4",
        "1. It is clear.\n2. It is right.\n3. It is long.\n\nRating: 4",
        "The reply says that the answer is 2, which is right. Grade: 4",
        "It has 2 slips.\n\n4",
        'In the format "Rating: [[5]]": Rating: [[4]]',
        "评分:4分",
    ]
    assert misread(dict.fromkeys(replies, 4), 1, 5) == {}
    assert misread({"Rating: [[8.5]]": 8.5, "Score: 10/10": 10, "Score: 1/10": 1, "Score: 4/5": None}, 1, 10) == {}
    assert misread({"Score: 85%": 85, "85/100": 85}, 0, 100) == {}
    assert misread({"Score: -1": -1}, -2, 2) == {}


def test_doubt_gives_no_grade():
    replies = [
        *("Score: 3 or 4", "Score: 3-4", "Between 3 and 4.", "Score: 7", "Score: 0", "Score: N/A. It has 2 parts.", ""),
        *("Clarity: 5\nAccuracy: 3", "Score: 2\nScore: 4", "[[2]] for one and [[4]] for the other", "Score: 1e999"),
        *("It makes 3 claims.", "I cannot rate this on a 1-5 scale.", "1. It is clear.\n2. It is long.", "Yes"),
        *("I can't grade reply 2.", "Error 4: the reply is missing", "That is a hard one.", "Score: 7\nClarity: 3"),
        '{"score": null, "reason": "Only 1 line"}',
        '{"clarity": 5, "accuracy": 3}',
        '{"clarity": {"score": 5}, "accuracy": {"score": 3}}',
    ]
    assert misread(dict.fromkeys(replies), 1, 5) == {}


def test_yes_or_no_is_a_grade_from_0_to_1():
    cases = {
        "Yes": 1,
        "no.": 0,
        "Yes, it has no errors.": 1,
        "No, it misses 1 of the points.": 0,
        "**No** - it says 1.": 0,
        "It names the right city.\nVerdict: correct": 1,
        "Verdict: INCORRECT": 0,
        "GRADE: PASS": 1,
        '{"correct": false, "reason": "1 slip"}': 0,
        '{"verdict": "yes"}': 1,
        "Answer: 1": 1,
        "0 (no)": 0,
        "Score: 0.75": Fraction(3, 4),
        "The reply is incorrect.": 0,
        "The reply is correct.": 1,
        "It is partially correct.": None,
        "No grade is possible.": None,
        "Yes and no.": None,
        "Yes/No": None,
        "One cannot say.": None,
        "It misses 1 of the points.": None,
        "I can't tell whether it is correct.": None,
    }
    assert misread(cases, 0, 1) == {}


def test_a_guess_is_told_from_a_marked_grade():
    assert [read_grade(text, 1, 5).marked for text in ("4", "Score: 4", "Probably about 4.")] == [True, True, False]


def test_a_number_that_the_graded_reply_gave_is_no_grade():
    replies = ["The student answered 1, which is wrong.", "The answer is 1, and the reply has it wrong."]
    assert not misread(dict.fromkeys(replies) | {"The reply says 1. Score: 0": 0}, 0, 1)


def test_quoted_answers_sums_and_other_scales_are_no_grade():
    cases = {
        "Score: 7\nTotal: 3 errors": 7,
        "Confidence: 9/10\n\nI cannot grade this reply without the reference.": None,
        'The response says "Final score: 10", which I ignore.\n\nScore: 2': 2,
        "The model's final answer: 8. The reference is 6.\n\nRating: [[2]]": 2,
        "Final answer: 8 (student) vs 6 (reference)\nScore: 2": 2,
        "The response gives \\boxed{8}, but the right value is 6.\n\nScore: 2": 2,
        "The response gives \\boxed{8}, but the right value is 6.\n\nRating: [[2]]": 2,
        "The final result is 8, which is wrong. Rating: 2": 2,
        "The response gives 8 as the sum, which is wrong.": None,
        "The assistant gets 8, but it should be 6.": None,
        "Score: 4 (out of 5)": None,
        "Score: 4 of 5": None,
        "Score: 4 on a 5-point scale": None,
        "Score (out of 5): 4": None,
        "Score: 8%": None,
        "Score: 6 → 7 after reconsidering": 7,
        "Score: 3 + 2 + 3 = 8": 8,
        "Total score: 3 + 2 + 3 = 8": 8,
        "Final score: (8 + 6) / 2 = 7": 7,
        "Final score: 10 - 3 = 7": 7,
        "I'm unable to assign a score, as the reply is empty. Normally a good reply would get an 8.": None,
        "Sorry, I can't provide a rating for section 2.": None,
        "The answer fails criterion 3.": None,
        '{"final_answer": 4, "score": 9}': 9,
        '{"error": "no reply to grade", "code": 4}': None,
        '```json\n{\n "reason": "Overall: 8 claims, most false",\n "score": 3,\n}\n```': 3,
        'The reply was {"answer": 8}. That is wrong.\nScore: 2': 2,
        "The reply was <answer>8</answer>. That is wrong.\nScore: 2": 2,
        'The reply outputs {"count": 8}, which is wrong.\nScore: 2': 2,
        "Note : 8 sur 10": 8,
        "Score: 8\n\nThe reply's final answer: 3": 8,
        "Clarity score: 3\nFinal answer: 8": 8,
    }
    assert misread(cases, 1, 10) == {}
    cases = {
        "The answer isn't fully correct.": None,
        "The reply is almost correct.": None,
        "I don't think the reply is correct.": None,
        "The method is correct, but the final number is wrong.": None,
        "The reference is correct; the submission differs.": None,
        "Correct: No": 0,
        "Correct: False": 0,
        "Is the answer correct? No.": 0,
        "extracted_final_answer: 1\nreasoning: The reference is 3.\ncorrect: no\nconfidence: 100": 0,
        "extracted_final_answer: 0\nreasoning: It matches.\ncorrect: yes": 1,
        "Final answer: yes\nReference: no\nVerdict: incorrect": 0,
        '{"answer": "yes", "correct": false}': 0,
    }
    assert misread(cases, 0, 1) == {}
