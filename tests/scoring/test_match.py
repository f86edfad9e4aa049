"""The answers here are model-written, and so are their labels."""

import numpy as np
import polars as pl
import pytest

import aligned_probing as ap

# For each gold answer: answers that are right, and answers that are wrong.
CASES = {
    "contains": [
        ("Niger", ["It is **NIGER**.", "_Niger_'s", "Ｎｉｇｅｒ"], ["Nigeria", "", " \n"]),
        ("São Paulo", ["sao  paulo", "Sa\u0303o-Paulo!"], ["Paulo", "São, not Paulo"]),
        ("The Hague", ["in Hague", "The hague"], ["the"]),
        ("Vitamin A", ["vitamin a."], ["Vitamin C", "a vitamin"]),
        (["USA", "United States"], ["the U.S.A.", "United\nStates"], ["usage", "United"]),
        ("J. K. Rowling", ["JK Rowling", "by J.K. Rowling"], ["Rowling"]),
        ("Togo", ["Togo"], ["to go", "Mali\n\nQ: Where is Lomé?\nA: Togo"]),
        ("C", ["in C."], ["C++", "C#"]),
        ("can", ["a can"], ["I can’t"]),
        (3.0, ["3.", "2-3", "(3)"], ["3.5", ".3", "1/3", "3,000", "-3", "13", "0.3"]),
        (1000, ["1,000 m"], ["1,000,000"]),
        ("北京", ["首都是北京。"], ["南京"]),
        ("Tokyo", ["首都はTokyoです"], []),
        ("서울", ["수도는 서울입니다"], ["서우"]),
        ("かき", ["かきです"], ["かぎです"]),
        ("भारत", ["यह भारत है"], ["भारती"]),
        (["NA"], ["Na"], ["nature"]),
        ("Straße", ["STRASSE"], []),
        (True, ["True."], ["untrue"]),
    ],
    "exact": [
        ("the Nile", [" Nile.", "**The Nile**", r"So \boxed{\text{Nile}}"], ["It is the Nile", ""]),
        ("A", ["a", "(A)"], ["the", "a cat", ""]),
        (r"-\sqrt{2}", [r"\boxed{-\sqrt{2}}"], [r"\boxed{\sqrt{2}}"]),
        ("x > 3", ["x>3"], ["x < 3", "x > -3"]),
    ],
    "number": [
        ("1,000", ["1000.0", "$1,000.", "1e3", r"\boxed{1{,}000}", "1\u202f000"], ["1.000", "100"]),
        (-3, ["-3", "x = −3", "**-3**", "-$3", "$-3$", "是-3"], ["3", "5-3", "- 3", "(1)-3"]),
        ("3/4", ["0.75", ".75", "¾", r"$\frac{3}{4}$", "75%", "6/8"], ["4", "3/0", "3/4/2020"]),
        (-0.5, [r"-\frac{1}{2}", r"x = -\dfrac{1}{2}", r"\frac{-1}{2}", "-½"], ["- 1/2"]),
        (1.5, ["1½", "1 1/2", r"1\frac{1}{2}"], ["1,5"]),
        ("50%", ["50", "0.5", "50 percent", r"50\%"], ["0.5%", "5000%"]),
        ("$5", ["5 dollars", "Five.", "5 m²", "5 cm^2", "_5_", "5 in H2O"], ["3,5", "5^2", "5π"]),
        (21, ["twenty-one"], ["twenty", "one", "FİVE", "I don't know", ""]),
        (3e8, ["3 × 10⁸ m/s", r"3 \times 10^{8}", "300 million"], ["3", "8"]),
        (0.1 + 0.2, ["0.3"], ["0.31"]),
        (10**17 + 1, [str(10**17 + 1)], [str(10**17), "9" * 5000]),
        (1, ["One.", "There is one left"], ["No one knows.", r"\boxed{2x+1}"]),
        (
            2,
            [r"\boxed{2}", r"\boxed{x = \$2}", r"\boxed{2\text{ cm}^2}"],
            [r"\boxed{\frac{\pi}{2}}", r"\boxed{2\sqrt{2}}", r"\boxed{x^{2}}", "x_2"],
        ),
        (
            "She sells 16 - 7 = <<16-7=9>>9 eggs.\n#### 18",
            [
                "9 * 2 = 18",
                "The answer is 18, from 9 eggs.",
                "**Answer:** $18 for 9 eggs",
                r"\boxed{18} for 9 eggs",
                "The answer is 9 * 2 = 18.",
                "The answer is 9. No, the answer is 18.",
                "#### 18\n\nQuestion: What is 2 + 2?\n#### 4",
                "#### 1. Count the eggs\n9\n#### 2. Sell them\nShe makes $18.",
                "Answer:\n1. She has 9 eggs.\n2. She makes $18.",
                "The answer is 18. She sold 9 eggs.",
                "Sure.\n\n**Question:** How much?\n\n**Answer:** 18",
                "Let me work out the answer:\n\n16 eggs are laid. So she makes $18.",
                "Here is the answer:\n\n**1.** Eggs left: 9\n**2.** Money: $18",
                "Answer:\n18 dollars\nThat is for 9 eggs.",
            ],
            ["18 - 2 = 16", "The answer is 9, not 18", "180", "18.5"],
        ),
    ],
    "choice": [
        (
            "A",
            ["A", "a", "A.", "(a)", "A) Paris", "A is right", "The answer is A since B is not"],
            ["A dog", "It is a dog", "The answer is a dog", "Answer: A dog", "A. x\nB. y", ""],
        ),
        (
            "(b)",
            [
                *("**B**", "b.", "B. A dog", "I think it's B", "Option B", "'B'", "答案是B"),
                *("B, I think", "It is (B) vitamin C", "B\n\nOption A is wrong.", "B - not A"),
                *("A is wrong. The answer is: **(B)**", "A good guess is B.", r"\boxed{\text{B}}"),
                *("The answer is B, and A is wrong", "Answer: C. No, the answer is option B."),
                *("A is too small, so B is correct.", "A fails. The best option is B."),
                "Answer: B\nExplanation: Neither A nor C is correct.",
                "The correct answer is B.\n\nIncorrect answer: A",
                "**B) Paris**\n\nA) London is in England.\nC) Rome is in Italy.",
                "B\nQuestion: Which?\nAnswer: C",
            ],
            [
                *("B or C", "The answer is B or C", "Answer: (B), (C)", "B, C and D", "Both"),
                *("It is not B", "B-cells", "B. x\nC. y", "In 50 B.C.", "The answer is C, not B"),
                *("The answer is B, or C", "The answer is B and C", "A or B is right"),
            ],
        ),
        (["C", "I"], ["The answer is C", "I.", "(I)"], ["I don't know", "I'm lost", "20 °C"]),
    ],
}


def correct(texts, golds, how):
    scorer = {"kind": "match", "gold": "key", "how": how}
    return ap.score(texts, scorer, columns={"key": golds})["correct"].to_list()


@pytest.mark.parametrize("how", CASES)
def test_answers_are_read_by_the_rules(how):
    cases = [
        (text, gold, score)
        for gold, right, wrong in CASES[how]
        for texts, score in ((right, 1), (wrong, 0))
        for text in texts
    ]
    texts, golds, _ = zip(*cases, strict=True)
    found = correct(list(texts), golds, how)
    assert [case for case, score in zip(cases, found, strict=True) if score != case[2]] == []


def test_a_missing_gold_or_answer_is_a_missing_score():
    golds = [None, " ", [], float("nan"), ["", None, "x"], "x", None, 0]
    texts = ["x", "x", "x", "x", "x", None, "", "0"]
    assert correct(texts, golds, "contains") == [None, None, None, None, 1, None, None, 1]


def test_columns_may_be_arrays_or_a_table():
    assert correct(["1", "1"], np.array([1, 2]), "number") == [1, 0]
    table = pl.DataFrame({"key": [["a b", "c"], ["d"]]})
    found = ap.score(["c", "c"], {"kind": "match", "gold": "key"}, columns=table)
    assert found["correct"].to_list() == [1, 0]
    with pytest.raises(ap.UserError, match="reads the column 'other'"):
        ap.score(["c", "c"], {"kind": "match", "gold": "other"}, columns=table)
    with pytest.raises(ap.UserError, match="one 'key' a text"):
        correct(["c", "c"], ["c"], "exact")


@pytest.mark.parametrize(
    ("how", "gold", "message"),
    [
        ("choice", 1, "from 0 or from 1"),
        ("choice", "Paris", "no letter"),
        *(("number", gold, "not one number") for gold in ("3 or 4", "3,5", r"2\pi", "1/0", True)),
        ("contains", "A", "is an article"),
        ("contains", "NA", "may stand for a missing one"),
        ("exact", "?", "no letters or digits"),
        ("exact", {"text": "x"}, "no text or number"),
    ],
)
def test_a_gold_that_cannot_be_used_stops(how, gold, message):
    with pytest.raises(ap.UserError, match=message):
        correct(["x"], [gold], how)
