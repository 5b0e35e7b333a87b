"""The 25 checks of Tulu 3's older form, named by `func_name`. Its prompts ask for exact counts."""

from collections.abc import Callable

from rewardline._pipeline.components.instructions import ifeval
from rewardline._pipeline.components.instructions.counting import (
    RELATIONS,
    capital_words,
    sections,
    sentences,
    whole_occurrences,
)
from rewardline._pipeline.components.instructions.language import is_in


def has_sentences(text: str, N: int, quantifier: str) -> bool:
    count = len(sentences(text))
    return abs(count - N) <= 1 if quantifier == "around" else RELATIONS[quantifier](count, N)


def has_sections(text: str, N: int, section_splitter: str) -> bool:
    return text.count(section_splitter) == N


CHECKS: dict[str, Callable[..., bool]] = {
    "validate_choice": lambda text, options: any(option in text for option in options),
    "validate_end": lambda text, end_phrase: text.strip().endswith(end_phrase),
    "validate_forbidden_words": ifeval.avoids_words,
    "validate_frequency_capital_words": lambda text, N, quantifier: RELATIONS[quantifier](
        capital_words(text), N
    ),
    "validate_highlighted_sections": lambda text, N: ifeval.has_highlights(text, N),
    "validate_json_format": ifeval.is_json,
    "validate_lowercase": lambda text: text == text.lower(),
    "validate_no_commas": lambda text: "," not in text,
    "validate_paragraphs": lambda text, N, first_word, i: ifeval.paragraph_opens_with(text, N, i, first_word),
    "validate_placeholders": lambda text, N: ifeval.has_placeholders(text, N),
    "validate_quotation": ifeval.is_quoted,
    "validate_repeat_prompt": lambda text, original_prompt: text.strip().startswith(original_prompt),
    "validate_response_language": is_in,
    "validate_sections": has_sections,
    "validate_title": ifeval.has_title,
    "validate_two_responses": ifeval.has_two_responses,
    "validate_uppercase": lambda text: text == text.upper(),
    "validate_word_constraint": lambda text, N, quantifier: RELATIONS[quantifier](len(text.split()), N),
    "verify_bullet_points": lambda text, N: ifeval.has_bullets(text, N),
    "verify_keyword_frequency": lambda text, word, N: whole_occurrences(text, word) == N,
    "verify_keywords": lambda text, keyword_list: ifeval.has_keywords(text, keyword_list),
    "verify_letter_frequency": lambda text, letter, N: text.count(letter) == N,
    "verify_paragraph_count": lambda text, N: len(sections(text, "* * *")) == N,
    "verify_postscript": lambda text, postscript_marker: bool(text.partition(postscript_marker)[2].strip()),
    "verify_sentence_constraint": has_sentences,
}
