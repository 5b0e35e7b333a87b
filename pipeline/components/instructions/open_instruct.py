"""The 29 further checks that open-instruct trains on (IFEvalG)."""

import re
from collections.abc import Callable
from itertools import pairwise

from rewardline._pipeline.components.instructions.counting import (
    RELATIONS,
    occurrences,
    sections,
    sentences,
    whole_occurrences,
    words,
)
from rewardline._pipeline.components.instructions.ifeval import keyword_frequency, letter_frequency


def is_copy(text: str, prompt_to_repeat: str) -> bool:
    return text.strip().lower() == prompt_to_repeat.strip().lower()


def is_copies(text: str, prompt_to_repeat: str, N: int) -> bool:
    copies = text.split("******")
    return len(copies) == N and all(is_copy(each, prompt_to_repeat) for each in copies)


def is_copied_span(text: str, prompt_to_repeat: str, n_start: int, n_end: int) -> bool:
    """The instruction includes the character at `n_end`, and the official check does not."""
    return any(is_copy(text, prompt_to_repeat[n_start:end]) for end in (n_end, n_end + 1))


def varies_phrase(text: str, phrase: str, small_n: int) -> bool:
    first, *middle, last = phrase.split()
    # The second branch uses up a line on which the phrase never ends, so that it is scanned once.
    found = re.finditer(rf"{re.escape(first)} (?:(.*?) {re.escape(last)}|.*)", text)
    variants = [each[1].split() for each in found if each[1] is not None]
    return len(variants) == small_n and all(
        len(variant) == len(middle) and sum(map(str.__ne__, variant, middle)) == 1 for variant in variants
    )


def joins_sentences_with_hyphens(text: str) -> bool:
    return text.strip().removesuffix("-").split("-") == sentences(re.sub("[-\n]", " ", text))


def wraps_bigrams(text: str) -> bool:
    pieces = text.split()
    pairs = list(zip(pieces[::2], pieces[1::2], strict=False))
    return bool(pairs) and all(first.startswith("<<") and second.endswith(">>") for first, second in pairs)


def avoids_consecutive_initials(text: str) -> bool:
    initials = (piece.lower()[0] for piece in text.split())
    return not any(one.isalpha() and ord(other) - ord(one) == 1 for one, other in pairwise(initials))


def _bare(word: str) -> str:
    return re.sub(r"\W", "", word).lower() or word


def opens_with(text: str, first_word: str) -> bool:
    return _bare(text.split(maxsplit=1)[0]) == _bare(first_word)


def closes_with(text: str, last_word: str) -> bool:
    return _bare(text.rsplit(maxsplit=1)[-1]) == _bare(last_word)


def _every_sentence(text: str, check: Callable[[str, str], bool], word: str) -> bool:
    found = sentences(text)
    return bool(found) and all(check(sentence, word) for sentence in found)


def has_composition(text: str, n_sent: int, n_words: int) -> bool:
    paragraphs = sections(text.replace("* * *", "***"), "***")
    return len(paragraphs) == 3 and all(
        len(found) == n_sent and all(len(words(sentence)) == n_words for sentence in found)
        for found in map(sentences, paragraphs)
    )


def has_unique_words(text: str) -> bool:
    found = words(text.lower())
    return 0 < len(found) == len(set(found))


def has_keyword_at(text: str, keyword: str, n: int, m: int) -> bool:
    found = sentences(text)
    return len(found) >= n and words(found[n - 1].lower())[m - 1 : m] == [keyword.lower()]


def ends_as_it_starts(text: str) -> bool:
    found = words(text := text.strip().lower())
    return len(found) > 1 and found[0] == found[-1] and text.endswith(found[-1])


CHECKS: dict[str, Callable[..., bool]] = {
    "copy:copy": is_copy,
    "copy:copying_multiple": is_copies,
    "copy:copying_simple": is_copy,
    "copy:repeat_phrase": varies_phrase,
    "count:count_increment_word": lambda text, keyword1, keyword2: (
        occurrences(text, keyword1) == 1 and occurrences(text, keyword2) == 2
    ),
    "count:count_unique": has_unique_words,
    "count:counting_composition": has_composition,
    "count:lowercase_counting": lambda text, N: len(re.findall(r"\b[a-z]++\b", text)) <= N,
    "detectable_format:bigram_wrapping": wraps_bigrams,
    "detectable_format:sentence_hyphens": joins_sentences_with_hyphens,
    "detectable_format:square_brackets": lambda text: all(
        piece[0] == "[" and piece[-1] == "]" for piece in text.split()
    ),
    "first_word:first_word_answer": opens_with,
    "first_word:first_word_sent": lambda text, first_word: _every_sentence(text, opens_with, first_word),
    "keywords:exclude_word_harder": lambda text, keyword: not whole_occurrences(text, keyword),
    "keywords:keyword_specific_position": has_keyword_at,
    "keywords:no_adjacent_consecutive": avoids_consecutive_initials,
    "keywords:palindrome": lambda text: any(word == word[::-1] for word in words(text.lower())),
    "keywords:start_end": ends_as_it_starts,
    "keywords:word_count_different_numbers": keyword_frequency,
    "keywords:word_once": lambda text, keyword: occurrences(text, keyword) == 1,
    "last_word:last_word_answer": closes_with,
    "last_word:last_word_sent": lambda text, last_word: _every_sentence(text, closes_with, last_word),
    "letters:letter_counting": lambda text, N, relation: RELATIONS[relation](
        len(re.findall("[a-zA-Z]", text)), N
    ),
    "letters:letter_counting2": letter_frequency,
    "new:copy_span_idx": is_copied_span,
    "paragraphs:paragraphs": lambda text: len(sections(text, "***")) == 2,
    "paragraphs:paragraphs2": lambda text: len(sections(text, "\n\n")) == 2,
    "punctuation:punctuation_dot": lambda text: "." not in text,
    "punctuation:punctuation_exclamation": lambda text: "!" not in text,
}
