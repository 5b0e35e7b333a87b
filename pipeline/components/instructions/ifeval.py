"""IFEval's 25 checks. Each takes the reply, and its arguments by the names that the data gives them."""

import re
from collections.abc import Callable

from rewardline._pipeline.components.instructions.counting import (
    RELATIONS,
    capital_words,
    letter_runs,
    occurrences,
    sections,
    sentences,
    whole_occurrences,
)
from rewardline._pipeline.components.instructions.language import is_in
from rewardline._pipeline.rollouts.decoding import strict_json, unfenced

_POSTSCRIPTS = {"P.S.": r"p\.\s?s\.", "P.P.S": r"p\.\s?p\.\s?s"}


def has_keywords(text: str, keywords: list[str]) -> bool:
    return all(occurrences(text, keyword) for keyword in keywords)


def keyword_frequency(text: str, keyword: str, frequency: int, relation: str) -> bool:
    return RELATIONS[relation](occurrences(text, keyword), frequency)


def letter_frequency(text: str, letter: str, let_frequency: int, let_relation: str) -> bool:
    return RELATIONS[let_relation](text.lower().count(letter.lower()), let_frequency)


def avoids_words(text: str, forbidden_words: list[str]) -> bool:
    return not any(whole_occurrences(text, word) for word in forbidden_words)


def paragraph_opens_with(text: str, num_paragraphs: int, nth_paragraph: int, first_word: str) -> bool:
    paragraphs = [paragraph for paragraph in text.split("\n\n") if paragraph.strip()]
    if len(paragraphs) != num_paragraphs:
        return False
    opening = paragraphs[nth_paragraph - 1].strip().lstrip("'\"").lower()
    return re.match(rf"""{re.escape(first_word.lower())}(?![^\s.,?!'"])""", opening) is not None


def has_placeholders(text: str, num_placeholders: int) -> bool:
    return re.findall(r"\[[^\]\n]*+(\]?)", text).count("]") >= num_placeholders


def has_postscript(text: str, postscript_marker: str) -> bool:
    pattern = _POSTSCRIPTS.get(postscript_marker, re.escape(postscript_marker))
    return re.search(pattern, text, re.I) is not None


def has_bullets(text: str, num_bullets: int) -> bool:
    return len(re.findall(r"(?m)^[^\S\n]*+(?:\*[^*]|-)", text)) == num_bullets


def has_highlights(text: str, num_highlights: int) -> bool:
    marked = re.findall(r"\*([^\n*]*+)\*", text) + re.findall(r"\*\*([^\n*]*+)\*\*", text)
    return sum(bool(each.strip()) for each in marked) >= num_highlights


def has_sections(text: str, section_spliter: str, num_sections: int) -> bool:
    return len(re.findall(rf"{re.escape(section_spliter)}\s?\d", text)) >= num_sections


def is_json(text: str) -> bool:
    try:
        strict_json(unfenced(text), repeated_keys=True)
    except ValueError:
        return False
    return True


def has_title(text: str) -> bool:
    titles = (line.partition("<<")[2].rpartition(">>")[0] for line in text.split("\n"))
    return any(title.lstrip("<").rstrip(">").strip() for title in titles)


def has_two_responses(text: str) -> bool:
    responses = sections(text, "******")
    return len(responses) == len(set(responses)) == 2


def is_quoted(text: str) -> bool:
    return len(text := text.strip()) > 1 and text[0] == text[-1] == '"'


def ends_with(text: str, end_phrase: str) -> bool:
    return any(each.lower().endswith(end_phrase.lower()) for each in (text.strip(), text.strip().strip('"')))


CHECKS: dict[str, Callable[..., bool]] = {
    "change_case:capital_word_frequency": lambda text, capital_frequency, capital_relation: RELATIONS[
        capital_relation
    ](capital_words(text), capital_frequency),
    "change_case:english_capital": lambda text: text.isupper() and is_in(text, "en"),
    "change_case:english_lowercase": lambda text: text.islower() and is_in(text, "en"),
    "combination:repeat_prompt": lambda text, prompt_to_repeat: (
        text.strip().lower().startswith(prompt_to_repeat.strip().lower())
    ),
    "combination:two_responses": has_two_responses,
    "detectable_content:number_placeholders": has_placeholders,
    "detectable_content:postscript": has_postscript,
    "detectable_format:constrained_response": lambda text: (
        len(set(re.findall(r"My answer is (yes|no|maybe)\.", text))) == 1
    ),
    "detectable_format:json_format": is_json,
    "detectable_format:multiple_sections": has_sections,
    "detectable_format:number_bullet_lists": has_bullets,
    "detectable_format:number_highlighted_sections": has_highlights,
    "detectable_format:title": has_title,
    "keywords:existence": has_keywords,
    "keywords:forbidden_words": avoids_words,
    "keywords:frequency": keyword_frequency,
    "keywords:letter_frequency": letter_frequency,
    "language:response_language": is_in,
    "length_constraints:nth_paragraph_first_word": paragraph_opens_with,
    "length_constraints:number_paragraphs": lambda text, num_paragraphs: (
        len(sections(text, "***")) == num_paragraphs
    ),
    "length_constraints:number_sentences": lambda text, num_sentences, relation: RELATIONS[relation](
        len(sentences(text)), num_sentences
    ),
    "length_constraints:number_words": lambda text, num_words, relation: RELATIONS[relation](
        letter_runs(text), num_words
    ),
    "punctuation:no_comma": lambda text: "," not in text,
    "startend:end_checker": ends_with,
    "startend:quotation": is_quoted,
}
