"""The right readings here are model-labelled."""

from equipoise.scoring.reading.choices import read_choice


def misread(cases, options="ABCDEFGHIJ"):
    found = {text: (answer := read_choice(text, list(options))) and answer.value for text in cases}
    return {text: found[text] for text in cases if found[text] != cases[text]}


def test_what_a_reply_marks_outranks_its_other_options():
    replies = [
        "b",
        "(B)",
        "Answer: Definitely B",
        "**Answer:** (b)",
        "A is close.\nanswer: b",
        "A or C? Answer: _B_",
        "A or C? ANSWER: $B$",
        "A or C?\n**Final Answer**\nB",
        r"A fails. \boxed{\text{B}}",
        r"A fails. $\boxed{\textbf{(B) } x = 12}$",
        r"A fails. The answer is \(\mathrm{B}\).",
        "Answer: B\nSo $\\boxed{E = mc^2}$.",
        "A is long. [[B]]",
        '{"answer": "B) Paris", "why": "A is wrong"}',
        '{"choice": "b", "runner_up": "C"}',
        '{"reasoning": "The answer is A?\nNo, \\alpha is small.", "answer": ["B"]}',
        "<ANSWER>(B)</ANSWER> since C is slow",
        "The answer is A. Wait. The answer is B, because C is too small.",
        "The answer is B which is better than C",
        "The answer is B, A is too slow.",
        "The answer is B and A is a trap.",
        "The answer is not A, it is B.",
        "The answer is B. If it were wet, the answer would be C.",
        "The correct option is B. Option A is tempting.",
        "The best choice is (B); choice C ignores friction.",
        "Answer: B\n\nAnswer A is too slow. Answer C is too dear.",
        "It is not A. I choose B.",
        "A and C are slow. I'd go with B.",
        "Option A is slow. Option B is correct. Option C is dear.",
        "A) slow\nB) fast ✓\nC) dear",
        "**A)** slow\n**B)** fast\n**C)** dear\n\nThe fastest is **B**.",
        "A is slow and C is dear.\n\nB",
        "B. Paris is larger than option C.",
        "B\n\nA is slow, and C is dear.",
        "A is wrong, so B.",
        "A is slow and C is dear, so B.",
        "A good guess would be (B).",
        "I think B fits.",
        "I would say B.",
        "A和C都不对,答案是B。",
        "故选B",
        "正解はBです。",
    ]
    assert misread(dict.fromkeys(replies, "B")) == {}


def test_units_symbols_and_words_are_no_choice():
    replies = [
        *("It boils at 100°C.", "About 70 °F.", r"At $40^\circ C$ it melts.", r"At 40^{\circ}\text{C}.", "It is 40℃."),
        *("The current is 5 A.", "It stores 3 J.", "We use F = ma.", r"\(E = mc^2\) applies.", "$$\nF = G m\n$$"),
        *(
            "P(A) is small.",
            "Use C++ or C#.",
            "Take vitamin D.",
            "Washington, D.C. is far.",
            "E. coli grows.",
            "B-cells divide.",
        ),
        *(
            "N/A",
            "Answer: N/A",
            "It is I/O bound.",
            "I cannot tell.",
            "I'm unsure.",
            "A hard one.",
            "It is a guess.",
            "∠A is acute.",
        ),
        *("The answer is a matter of taste.", "Definitely Bad", "See the Q&A."),
    ]
    assert misread(dict.fromkeys(replies)) == {}
    assert misread({f"{text} So (H).": "H" for text in replies}) == {}


def test_a_reply_that_does_not_choose_has_no_choice():
    replies = [
        *("The answer is A or B.", "Answer: A, C", "Answer: (A) and (C)", "Answer: B/C", "A) one\nB) two", "Not B."),
        *("B is close. Answer: none of these", '{"reasoning": "Maybe B", "answer": ""}', "A and C both fit.", ""),
    ]
    assert misread(dict.fromkeys(replies)) == {}


def test_the_article_and_the_pronoun_can_still_be_chosen():
    cases = {
        "The answer is A because it fits.": "A",
        "Answer: I": "I",
        "Answer: A car is wrong, so C": "C",
        "answer: a": "A",
    }
    assert misread(cases) == {}


def test_options_in_words():
    cases = {
        "Yes, there is no doubt.": "yes",
        "No. Some say yes.": "no",
        "There is no way to tell.": None,
        "yes or no": None,
    }
    assert misread(cases, ["yes", "no"]) == {}
    cases = {"Ana Lee did": "Ana Lee", "Bo had a motive, but the murderer is **Ana**.": "Ana", "Bo and Ana met.": None}
    assert misread(cases, ["Ana", "Ana Lee", "Bo"]) == {}
    assert misread({"Answer: None of these": "None of these", "It is 1.5": "1.5"}, ["1", "1.5", "None of these"]) == {}
    assert misread({"这是正面的": "正面"}, ["正面", "负面"]) == {}


def test_a_guess_is_told_from_a_marked_answer():
    replies = ["B", "Answer: B", "I choose B.", "B. It is fast.", "Something about B appeals."]
    assert [read_choice(text, "ABCD").marked for text in replies] == [True, True, True, True, False]


def test_a_number_on_the_line_above_does_not_make_a_letter_its_unit():
    assert not misread({"A. 12\nB. 14\nC. 16\n\nThe correct one is C.": "C", "3 + 4 = 7\nB": "B"})


def test_runners_up_refusals_and_second_thoughts():
    cases = {
        (
            "**C. Mitochondria**\n\nWhy not the others:\n**A. Nucleus** stores DNA.\n**B. Ribosome** makes proteins."
        ): "C",
        "C) Mitochondria\n\nExplanation:\nA) Nucleus - stores DNA\nB) Ribosome - proteins\nD) Golgi - packs": "C",
        "Let's go through each.\n\nA. Incorrect, too low.\nB. Incorrect.\nC. Correct, matches.\nD. Incorrect.": "C",
        "**Option A:** wrong.\n**Option B:** wrong.\n**Option C:** This is correct.\n**Option D:** wrong.": "C",
        "The answer is C. The second best answer is B.": "C",
        "The answer is C. Another possible answer is B, but it is weaker.": "C",
        "The answer is C. Many students think the answer is B.": "C",
        "I'm sorry, I can't help with option B or anything similar.": None,
        "None of the options is correct: A is too small, and the true value is 17.": None,
        "Answer:\n\n> **D**": "D",
        "The answer is A. Hmm, wait, that's wrong. It should be C.": "C",
        "Between B and C, I lean towards C.": "C",
        "Option A is correct in saying X, but it misses Y. Option C covers both.": None,
        '{"answer_letter": "C", "explanation": "The answer is not A; B is too slow"}': "C",
        '{"selected_option": "C", "explanation": "A is tempting"}': "C",
        "B is wrong, C is close. Answer: E": None,
        "The answer is C. You might pick **A**, but that's wrong.": "C",
        "There is not enough information (D).": "D",
    }
    assert misread(cases, "ABCD") == {}
    cases = {
        "I can't give a yes or no answer.": None,
        "It is not a simple yes.": None,
        "No they cannot.": "no",
    }
    assert misread(cases, ["yes", "no"]) == {}
    cases = {
        "It's not very positive.": None,
        "The review is non-negative.": None,
        "This is far from positive.": None,
        (
            '{"label": "negative", "reason": "the right answer is clearly not neutral, though it is positive in tone"}'
        ): "negative",
    }
    assert misread(cases, ["positive", "negative", "neutral"]) == {}
