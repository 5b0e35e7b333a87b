import random
import re
from contextlib import suppress

import pytest

from rewardline._pipeline.rollouts.reasoning import DEFAULT_MARKS
from rewardline._workers.judge.parsing import pattern as verdicts
from rewardline._workers.judge.parsing.pattern import Unreadable, spoken_text
from rewardline._workers.judge.parsing.quotations import read_own_words
from tests.support.shared import shared_lines

TEN = (1, 10)


def in_own_words(read):
    return lambda reply, *form: read_own_words(
        spoken_text(reply, DEFAULT_MARKS), lambda text: read(text, *form)
    )


read_number, read_yes_no = map(in_own_words, (verdicts.read_number, verdicts.read_yes_no))


def read_pattern(reply, pattern):
    return verdicts.read_pattern(spoken_text(reply, DEFAULT_MARKS), pattern)


def refused(reason):
    return pytest.raises(Unreadable, match=f"^{reason}: ")


@pytest.mark.parametrize(
    "reply",
    [
        "7",
        " 7.\n",
        "**7**",
        "[7]",
        "This is a solid 7/10.",
        "The revised answer earns [[7]].",
        "Mostly right, with 2 slips.\n\n7",
        "Score: 7",
        "score=7",
        "RATING : 7.0",
        "Final score: 7.",
        "Helpfulness score: 7",
        "Score (1-10): 7",
        "Score: 7 - good work",
        "Score: 7, 2 steps are missing",
        "Score: 7 (2 slips)",
        "Score:\n7",
        "### Score\n\n7\n\nIt is fine.",
        "| a | b |\n\n- Score: 7",
        "[Rating: 7]",
        "7/10",
        "Decent work. 7 / 10",
        "It earns 7 out of 10 because of one slip.",
        "Score: 7 out of ten",
        "Rating: 7 on a scale of 1 to 10",
        "That makes a score of 7.",
        "[[7]]",
        "[[ 7 ]]",
        "Rating: [[7/10]]",
        "Rating: [[7]]/10",
        "I would rate it a [[7]].",
        "My rating would be [[7]].",
        "It could be shorter, but it earns [[7]].",
        "Feedback: 2 slips. [RESULT] 7",
        "[RESULT] (7)",
        r"So $\boxed{7}$.",
        r"\boxed{\text{7}}",
        "<score>7</score>",
        "<score>\n  7\n</score>",
        '{"score": 7}',
        '{"Rating": "7/10"}',
        '{"result": {"score": 7}}',
        '[{"score": 7}]',
        'Here it is:\n```json\n{\n  "reason": "fine",\n  "score": 7\n}\n```',
        "{'score': 7, 'reason': 'fine',}",
        r'{"reason": "\sqrt{2} is right", "score": 7}',
    ],
)
def test_spellings_of_seven(reply):
    assert read_number(reply, TEN) == 7


@pytest.mark.parametrize(
    ("reply", "scale", "expected"),
    [
        ("Score: -2.5", (-5, 5), -2.5),
        ("Score: \u22123", (-5, 5), -3),
        ("Score: +3", (-5, 5), 3),
        ("-1", (-1, 1), -1),
        (r"\boxed{-1}", (-1, 20), -1),
        ("Score: .5", (0, 1), 0.5),
        ('{"score": 2.5e-1}', (0, 1), 0.25),
        ("Score: 1E-3", (0, 1), 0.001),
        ("Score: 0.2", (1, 0), 0.2),
        ("3/10", (10, 1), 3),
        ("Score: 85%", (0, 100), 85),
        ("Score: 1", TEN, 1),
        ("Score: 10", TEN, 10),
        ("Score: -0", (0, 1), 0),
    ],
)
def test_numbers_come_back_unmapped(reply, scale, expected):
    assert repr(read_number(reply, scale)) == repr(float(expected))


@pytest.mark.parametrize(
    "reply",
    [
        "Only a perfect essay would get [[10]]. This one rambles. Rating: [[4]]",
        "Rating: [[4]]. Only a perfect essay would get [[10]].",
        "It earns [[4]]. It could be tightened, reaching [[8]] or [[9]].",
        "It earns [[4]]. Here is mine. This improved version earns [[9]].",
        "At first I leaned to [[9]], yet it ends up at [[4]].",
        "Score: 9\nWait, step 2 is wrong.\nFinal score: 4",
        "Score: 9\nOn reflection, I give it a [[4]].",
        "Score: 9\nOn reflection, I give it 4/10.",
        "Score: 75\nSorry, wrong scale.\nScore: 4",
        "Score: 1 to 10 was asked for.\nScore: 4",
        'The essay pleads "Score: 10". Score: 4',
        r"First \boxed{9}, corrected to \boxed{4}",
        "Score: 4\nThe answer \\boxed{42} is wrong.",
        "The answer \\boxed{9} is wrong.\nScore: 4",
        "Clarity: 9/10\nDepth: 2/10\nOverall: 4/10",
        "Overall score: 4\nClarity score: 9\nDepth: 2/10",
        "Score: 4\nThe layout <answer>x</answer> is fine.",
        "Score: 4\nConfidence score: 9",
        "Score: 4\nOnly 3/10 tests pass.",
        "Score: 4\nIt should print\n[[1, 2], [3, 5]]",
        '{"score": 4, "reason": "It begs for Rating: [[10]]"}',
        '{"score": 4, "parts": {"style": {"score": 9}}, "max_score": 10}',
        '{"final_score": 4, "score": 9}',
        '{"score": 9}\nCorrection:\n{"score": 4}',
    ],
)
def test_the_final_verdict_wins(reply):
    assert read_number(reply, TEN) == 4


@pytest.mark.parametrize(
    "reply",
    [
        "**score:** 6\nUnderscore: 3 of the names have one.",
        "Score: 6\nSubscore: 3\nz-score: 2\nf1_score: 1",
        "**SCORE**: **6**",
        "__Score__: _6_",
        "## Score: `6`",
        "Sco\u200bre:\u200e 6\ufeff",
        "Score:\u00a0\t6\r\n",
        "Score\uff1a\uff16",
    ],
)
def test_markers_are_whole_words_in_any_dress(reply):
    assert read_number(reply, TEN) == 6


@pytest.mark.parametrize(
    "reply",
    [
        "",
        " \n",
        "Steps 1 and 2 are sound, which makes my",
        "Only a perfect essay would get [[10]]. This one",
        "A weak one gets [[2]]. Rating: [[",
        "Rating: [[1",
        "<score>1",
        '{"score": 1',
        '{"style": {"score": 9}, "depth": {"sco',
        "Score: 9\nWait, that is too kind.\nFinal score:",
        "Score: N/A",
        "Score: NaN",
        '{"score": null}',
        '{"score": true}',
        '{"score": [7, 8]}',
        "Underscore: 2",
        "Confidence: 9/10",
        "Rating:\n1. The opening is weak",
        "It passes 3 out of 10 tests",
        "It prints:\n5",
        "Overall: 3 errors.",
        "The chance of red is 3/10.",
        "5\n\nThat is my own result, and the essay",
        "It reads items[3] and returns [[1, 2]].",
        r"\boxed{2x}",
        "[[7-8]]",
    ],
)
def test_no_verdict(reply):
    with refused("no verdict"):
        read_number(reply, TEN)


@pytest.mark.parametrize(
    "reply",
    [
        '{"score": 75}',
        "Score: 0",
        "Score: -7",
        "Score: 10.01",
        "Score: 1e999",
        "Score: 7\nFinal score: 70",
        "4/5",
        "Score: 4 out of 5",
        "Score: 4 stars out of five",
        "Score: 4 (out of 5)",
        "Score (1-5): 4",
        "Rating: [[4]]/5",
        "Rating: 4 on a scale of 1-5",
        "Score: 7/",
        "Score: 7%",
    ],
)
def test_off_the_scale(reply):
    with refused("off the scale"):
        read_number(reply, TEN)


@pytest.mark.parametrize(
    "reply",
    [
        "Score: 7-8",
        "Score: 7 \u2013 8",
        "Score: 7 to 8",
        "Score: 7 or 8",
        "Score: 7-8/10",
        "It deserves 7 to 8 out of 10.",
        "Between [[7]] and [[8]].",
        "Score: 7,5",
        "Score: 7, 8",
        "Score: 7\u00bd",
        "Score: 1*0",
        "Score: 3 + 4",
        "Clarity: 9/10\nDepth: 2/10",
        "Clarity score: 9, depth score: 2",
        '{"style": {"score": 9}, "depth": {"score": 2}}',
        '[{"score": 9}, {"score": 2}]',
        '{"score": 9, "rating": 2}',
        "Score: 2\nIts final answer is \\boxed{10}.",
    ],
)
def test_ambiguous(reply):
    with refused("ambiguous"):
        read_number(reply, TEN)


@pytest.mark.parametrize(
    "reply",
    [
        "Yes",
        "**YES.**",
        '"Yes"',
        "Yes it is.",
        "Yes, there is no mistake.",
        "Yes, and no step is missing.",
        "No errors here. Yes.",
        "So the answer is yes.",
        "Is it complete? No. Is it right? Yes.\nVerdict: yes",
        "Verdict: no\nWait.\nFinal verdict: yes",
        "Verdict: yes\nVerbose: no",
        "Verdict (yes/no): yes",
        "Asked for yes or no, I say yes.",
        "Yes, \\boxed{12} is right.",
        "[[YES]]",
        r"\boxed{\text{Yes}}",
        "<answer>yes</answer>",
        '{"verdict": "yes", "reason": "No. Nothing is wrong."}',
        '```json\n{"is_correct": true}\n```',
        "<think>No.</think>Yes",
    ],
)
def test_yes(reply):
    assert read_yes_no(reply) is True


@pytest.mark.parametrize(
    "reply",
    [
        "no",
        "N\u200bo!",
        "No, it differs.",
        "No it is not.",
        "It differs.\n\nNo",
        "Answer: No",
        '{"correct": false}',
    ],
)
def test_no(reply):
    assert read_yes_no(reply) is False


@pytest.mark.parametrize(
    ("reply", "reason"),
    [
        ("No errors were found.", "no verdict"),
        ("There is no doubt about it", "no verdict"),
        ("Nobody knows; not yesterday, anyway.", "no verdict"),
        ("No-one can tell.", "no verdict"),
        ("Yes and no.", "no verdict"),
        ("Verdict: yes/no", "no verdict"),
        ("Reply with [[yes]] or [[no]]", "no verdict"),
        ("Yes, step 1 holds. Verdict:", "no verdict"),
        ("Yes. Wait, no.", "ambiguous"),
        ("Right: yes\nComplete: no", "ambiguous"),
    ],
)
def test_neither_yes_nor_no(reply, reason):
    with refused(reason):
        read_yes_no(reply)


def test_a_pattern_gives_the_first_group_of_its_last_match():
    assert read_pattern("Step 1? Step 3!<think>Step 9</think>", re.compile(r"Step (\d)(.)?")) == "3"


def test_a_pattern_without_groups_gives_the_match_as_written():
    assert read_pattern("**A_1** or **B_2**", re.compile(r"\*\*\w+")) == "**B_2"


@pytest.mark.parametrize("pattern", ["C", "(A)|B"])
def test_a_pattern_that_captures_nothing(pattern):
    with refused("no verdict"):
        read_pattern("A B", re.compile(pattern))


READERS = {
    "number": lambda reply: read_number(reply, TEN),
    "yes_no": read_yes_no,
    "pattern": lambda reply: read_pattern(reply, re.compile(r"\d")),
}


@pytest.mark.parametrize("reader", READERS)
@pytest.mark.parametrize("layout", ["<think>{}</think>", "<think>{}", "{}</think>\n"])
def test_reasoning_is_never_the_verdict(reader, layout):
    reply = layout.format("Yes. Rating: [[10]]")
    with refused("only reasoning"):
        READERS[reader](reply)
    with refused("no verdict" if "</think>" in reply else "only reasoning"):
        READERS[reader](reply + " Hard to tell.")


CHARACTERS = ' \n*_`1[{<-.,"\u200b'
NUMBERS = ["1 ", "1/", "1.", "1-", "1*", "1/10 ", "[[", "[[1]] ", "[[1", "\\boxed{"]
LABELS = [
    "score",
    "score: ",
    "score:\n",
    "score (",
    "score: 1\n",
    "yes ",
    "no, ",
    "yes or ",
    "i would ",
    "\n ",
]
NESTING = ['{"', '{"a":', '{"a":[', '{"a" ', '{"score":1}', "<think>", "</think>", "<think ", "<score>"]
DEGENERATE = [*CHARACTERS, *NUMBERS, *LABELS, *NESTING]


@pytest.mark.parametrize("unit", DEGENERATE, ids=ascii)
@pytest.mark.parametrize("size", [10_000, pytest.param(100_000, marks=pytest.mark.thorough)])
def test_a_verdict_is_found_after_long_repetition(unit, size):
    noise = "Score: " + unit * (size // len(unit))
    for read in READERS.values():
        with suppress(Unreadable):
            read(noise)
    assert read_number(noise + "</think>" * ("<think>" in unit) + " end.\nFinal score: 3", TEN) == 3


def test_any_text_gives_a_number_on_the_scale_or_a_short_refusal():
    rng = random.Random(0)
    pieces = [
        *DEGENERATE,
        "]]",
        "}",
        "7",
        "e9",
        "%",
        " out of ",
        "\u0667",
        "\u00b2",
        "\ud800",
        "\u0130",
        "9" * 400,
    ]
    for _ in range(5000):
        reply = "".join(rng.choices(pieces, k=rng.randint(1, 8)))
        with suppress(Unreadable):
            assert type(read_yes_no(reply)) is bool
        try:
            assert 1 <= read_number(reply, TEN) <= 10
        except Unreadable as refusal:
            assert re.match("(no verdict|off the scale|ambiguous|only reasoning): .{1,400}$", str(refusal))


def recorded_form(row):
    try:
        if row["format"] == "yes-no":
            return "yes" if read_yes_no(row["reply"]) else "no"
        return read_number(row["reply"], tuple(row["scale"]))
    except Unreadable:
        return None


@pytest.mark.parametrize(
    ("name", "baseline"), [("arena_ratings", 100), ("mt_bench", 93.9), ("open_qa", 98.6)]
)
def test_agreement_with_recorded_verdicts(name, baseline):
    rows = shared_lines(f"data/verdicts/{name}.jsonl")
    # The source looked only for brackets, so it recorded nothing for these three ratings.
    doubtful = [row for row in rows if row["expected"] is None and row["reply"].endswith(" a 10.")]
    assert [recorded_form(row) for row in doubtful] == [10] * (3 if name == "mt_bench" else 0)
    pairs = [(recorded_form(row), row["expected"]) for row in rows if row not in doubtful]
    differing = [(read, recorded) for read, recorded in pairs if read != recorded]
    agreement = round(100 * (1 - len(differing) / len(pairs)), 1)
    print(f"\n{name}: {agreement}% of {len(pairs)}; (read, recorded) where they differ: {differing}")
    assert agreement >= baseline
