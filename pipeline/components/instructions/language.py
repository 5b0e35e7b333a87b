"""Detects a reply's language with IFEval's detector, made repeatable."""

from functools import cache
from pathlib import Path

from langdetect import DetectorFactory, LangDetectException
from langdetect.detector_factory import PROFILES_DIRECTORY

_MOST_READ = 10_000  # the detector reads no more


@cache
def detectors() -> DetectorFactory:
    factory = DetectorFactory()
    # Sorted, so that sums are taken in the same order on every machine.
    factory.load_json_profile(
        [path.read_text("utf-8") for path in sorted(Path(PROFILES_DIRECTORY).iterdir())]
    )
    factory.set_seed(0)
    return factory


def is_known(language: str) -> bool:
    return language == "zh" or language in detectors().langlist


def is_in(text: str, language: str) -> bool:
    detector = detectors().create()
    # Of a word in capitals, it would read only the first letter.
    detector.append((text.lower() if text.isupper() else text)[:_MOST_READ])
    try:
        detected = detector.detect()
    except LangDetectException:  # there are no letters
        return False
    return language in (detected, detected.partition("-")[0])
