import json

import pytest

from rewardline._pipeline.components.instructions.counting import sentences
from rewardline._pipeline.components.instructions.references import CHECKS
from tests.support.rules import outcome, score

ENGLISH, FRENCH = "the weather is very nice this morning", "il fait très beau ce matin dans la ville"
LETTER = {"letter": "#", "let_frequency": 2, "let_relation": "at least"}
TWICE = {"keyword": "cat", "frequency": 2, "relation": "less than"}
COPY = {"prompt_to_repeat": "Say hello."}
# The check, its arguments, a reply that follows it and one that does not.
CASES = [
    (
        "capital_word_frequency",
        {"capital_frequency": 2, "capital_relation": "at least"},
        "NASA's OK",
        "DON'T go",
    ),
    ("english_capital", {}, ENGLISH.upper(), FRENCH.upper()),
    ("english_lowercase", {}, ENGLISH, FRENCH),
    ("repeat_prompt", COPY, "say hello. Hello!", "Sure. Say hello."),
    ("two_responses", {}, "a\n******\nb", "a\n******\na"),
    ("number_placeholders", {"num_placeholders": 2}, "[a] [b]", "[a] [b\n]"),
    ("postscript", {"postscript_marker": "P.S."}, "Hi\np. s. bye", "Hi, pass"),
    ("constrained_response", {}, "My answer is no.", "My answer is yes. My answer is no."),
    ("json_format", {}, '```JSON\n{"a": 1}\n```', "NaN"),
    ("multiple_sections", {"section_spliter": "Day", "num_sections": 2}, "Day 1 a Day 2 b", "Day 1 Day"),
    ("number_bullet_lists", {"num_bullets": 2}, "**T**\n* a\n - b", "* a\n* b\n* c"),
    ("number_highlighted_sections", {"num_highlights": 2}, "*a* **b**", "*a* * *"),
    ("title", {}, "<<Joy>>", "<< >>"),
    ("existence", {"keywords": ["C++", "a.b"]}, "c++ a.b", "c++ axb"),
    ("forbidden_words", {"forbidden_words": ["cat", "C++"]}, "category", "In C++ too"),
    ("frequency", TWICE, "cat", "Cat category"),
    ("letter_frequency", LETTER, "#a #b", "#abcdefghijklmnopqrstuvwxyz" + "abcdefghijklmnopqrstuvwxyz"),
    ("response_language", {"language": "fr"}, FRENCH, "12345"),
    (
        "nth_paragraph_first_word",
        {"num_paragraphs": 2, "nth_paragraph": 2, "first_word": "so"},
        'a\n\n"So, b',
        "a\n\nSoon",
    ),
    ("number_paragraphs", {"num_paragraphs": 2.0}, "a\n***\nb\n***", "a *** *** b"),
    ("number_sentences", {"num_sentences": 2, "relation": "at least"}, "Go. Now!", "Dr. Who paid 1.5."),
    ("number_words", {"num_words": 3, "relation": "less than"}, "नमस्ते दुनिया", "don't go"),
    ("no_comma", {}, "a b", "a, b"),
    ("end_checker", {"end_phrase": "Any questions?"}, '"Hi. any questions?"', "Any questions? Bye"),
    ("quotation", {}, ' "a" ', '"'),
    ("copy", COPY, "say hello.", "Say hello. Hello"),
    ("copying_simple", COPY, "Say hello.\n", "Hello"),
    ("copying_multiple", COPY | {"N": 2}, "Say hello.\n******\nSay hello.", "Say hello."),
    (
        "repeat_phrase",
        {"phrase": "Time flies so fast", "small_n": 2},
        "Time runs so fast. Time flies too fast",
        "Time flies so fast. Time runs so fast",
    ),
    ("count_increment_word", {"keyword1": ["cat"], "keyword2": "dog"}, "dog cat dog", "cat dog"),
    ("count_unique", {}, "One, two, three.", "The cat, the dog"),
    (
        "counting_composition",
        {"n_sent": 1, "n_words": 2},
        "We go.\n* * *\nYou go.\n***\nAll go.",
        "Go.***Go.***Go.",
    ),
    ("lowercase_counting", {"N": 1}, "One two", "one two"),
    ("bigram_wrapping", {}, "<<I am>> <<at home>>", "Hello"),
    ("sentence_hyphens", {}, "We go.-You stay.", "We go. - You stay."),
    ("square_brackets", {}, "[a] [b]", "[a b]"),
    ("first_word_answer", {"first_word": "well"}, "Well, yes", "Oh well"),
    ("first_word_sent", {"first_word": "we"}, "We go. We stay.", "We go. You stay."),
    ("exclude_word_harder", {"keyword": "cat"}, "a category", "Cat."),
    ("keyword_specific_position", {"keyword": "cat", "n": 2, "m": 2}, "Hi. Oh, cat.", "Hi. Cat."),
    ("no_adjacent_consecutive", {}, "big apple", "A boat"),
    ("palindrome", {}, "Level, then", "this - that"),
    ("start_end", {}, "Go on and go", "Go on and go."),
    ("word_count_different_numbers", TWICE, "cat", "cat cat"),
    ("word_once", {"keyword": "cat"}, "a cat", "cat cat"),
    ("last_word_answer", {"last_word": "end"}, "The End.", "end it"),
    ("last_word_sent", {"last_word": "now"}, "Go now. Stay now!", "Go now. Stay."),
    ("letter_counting", {"N": 3, "relation": "less than"}, "a1b2", "abc"),
    ("letter_counting2", LETTER, "##", "#"),
    ("copy_span_idx", COPY | {"n_start": 0, "n_end": 2}, "Say", "Say h"),
    ("paragraphs", {}, "a *** b", "a\n\nb"),
    ("paragraphs2", {}, "a\n\nb", "a\nb"),
    ("punctuation_dot", {}, "a!", "a."),
    ("punctuation_exclamation", {}, "a.", "a!"),
    ("validate_choice", {"options": ["yes", "no"]}, "yes", "maybe"),
    ("validate_end", {"end_phrase": "Bye."}, "Hi. Bye.\n", "bye."),
    ("validate_forbidden_words", {"forbidden_words": ["cat"]}, "category", "Cat"),
    ("validate_frequency_capital_words", {"N": 1, "quantifier": "at most"}, "OK go", "OK GO"),
    ("validate_highlighted_sections", {"N": 1}, "*a*", "a"),
    ("validate_json_format", {}, "{}", "{"),
    ("validate_lowercase", {}, "a 1", "A"),
    ("validate_no_commas", {}, "a", "a,"),
    ("validate_paragraphs", {"N": 2, "i": 1, "first_word": "so"}, "So a\n\nb", "a\n\nso b"),
    ("validate_placeholders", {"N": 1}, "[a]", "a"),
    ("validate_quotation", {}, '"a"', "a"),
    ("validate_repeat_prompt", {"original_prompt": "Hi."}, "Hi. Yes", "Yes"),
    ("validate_response_language", {"language": "en"}, ENGLISH, FRENCH),
    ("validate_sections", {"N": 1, "section_splitter": "Part"}, "Intro. Part 1", "Part 1 Part 2"),
    ("validate_title", {}, "<<a>>", "a"),
    ("validate_two_responses", {}, "a******b", "a"),
    ("validate_uppercase", {}, "A 1", "a"),
    ("validate_word_constraint", {"N": 3, "quantifier": "around"}, "a b", "a"),
    ("verify_bullet_points", {"N": 1}, "* a", "a"),
    ("verify_keyword_frequency", {"word": "cat", "N": 1}, "Cat category", "cat cat"),
    ("verify_keywords", {"keyword_list": ["cat"]}, "Cat", "dog"),
    ("verify_letter_frequency", {"letter": "a", "N": 1}, "Aa", "aa"),
    ("verify_paragraph_count", {"N": 2}, "a\n* * *\nb", "a\n\nb"),
    ("verify_postscript", {"postscript_marker": "P.S."}, "a P.S. b", "a P.S."),
    ("verify_sentence_constraint", {"N": 3, "quantifier": "around"}, "Go. Now.", "Go."),
]
IDS = {name.rpartition(":")[2]: name for name in CHECKS}
COMMA, QUOTED, WORDS = IDS["no_comma"], IDS["quotation"], IDS["number_words"]


def one(name, arguments):
    return {"instruction_id_list": [name], "kwargs": [arguments]}


def test_every_check_has_a_case():
    assert sorted(IDS[case[0]] for case in CASES) == sorted(CHECKS) and len(CHECKS) == 54 + 25


@pytest.mark.parametrize(("name", "arguments", "good", "bad"), CASES, ids=[case[0] for case in CASES])
def test_a_check(name, arguments, good, bad):
    replies = good, f"<think>Hm, well.</think>\n\n{good}<|im_end|>", bad, " \n", f"<think>{good}"
    assert [score("instructions", one(IDS[name], arguments), each) for each in replies] == [1, 1, 0, 0, 0]


@pytest.mark.parametrize(
    "reference",
    [
        one(COMMA, None),
        one(COMMA, {"num_words": None, "relation": None}),
        json.dumps(one(COMMA, {})),
        str([{"instruction_id": [COMMA], "kwargs": [None]}]),
        json.dumps({"func_name": "validate_no_commas", "N": None}),
    ],
)
def test_each_form_of_reference(reference):
    assert [score("instructions", reference, reply) for reply in ("a", "a,")] == [1, 0]


@pytest.mark.parametrize(
    ("reference", "message"),
    [
        (one("ratio:overlap", {}), "'ratio:overlap' is unknown"),
        (one(WORDS, {"num_words": 3}), "needs `relation`"),
        (one(WORDS, {"num_words": -1, "relation": "at least"}), "cannot have -1 as `num_words`"),
        (one(WORDS, {"num_words": 3, "relation": "over"}), "cannot have 'over'"),
        (one(COMMA, {"N": 3}), "takes no `N`"),
        (one(IDS["existence"], {"keywords": "cat"}), "cannot have 'cat'"),
        (one(IDS["response_language"], {"language": "French"}), "cannot have 'French'"),
        ({"func_name": "validate_paragraphs", "N": 2, "i": 3, "first_word": "a"}, "`i` beyond `N`"),
        ({"instruction_id_list": [COMMA, QUOTED], "kwargs": [{}]}, "one entry of `kwargs` for each"),
        ({"instruction_id_list": [], "kwargs": []}, "lists no instruction"),
        ("No commas.", "should have `instruction_id_list`"),
    ],
)
def test_a_reference_that_is_not_understood_fails_even_for_a_blank_reply(reference, message):
    failure = outcome("instructions", reference, "").score
    assert failure.kind == "invalid" and message in failure.message


def test_share_and_loose():
    reference, reply = {"instruction_id_list": [COMMA, QUOTED], "kwargs": [{}, {}]}, 'Sure:\n**"a"**'
    found = outcome("instructions", reference, reply, score="share")
    assert (found.score, found.detail) == (0.5, f"{COMMA} passed, {QUOTED} failed")
    assert [score("instructions", reference, reply, loose=loose) for loose in (False, True)] == [0, 1]
    assert score("instructions", one(COMMA, {}), "a, b", loose=True) == 0


def test_sentences():
    expected = ["It is Ann's.", "Go to the U.S. Senate, e.g. Today!", '"Why?"', "Wait... now.", "好。", "是"]
    assert sentences(" ".join(expected)) == expected
