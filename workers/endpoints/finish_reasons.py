"""What an endpoint's reason for ending a reply says about that reply."""

import re
from enum import Enum


class Ending(Enum):
    """Each value lists providers' words for it."""

    WHOLE = "stop stop_sequence eos eos_token eot end end_turn complete completed normal"
    CUT_OFF = "length max_tokens max_output_tokens model_length token_limit model_context_window_exceeded"
    BLOCKED = (
        "content_filter content_filtered refusal safety sensitive recitation blocklist prohibited_content "
        "spii image_safety guardrail_intervened error_toxic"
    )
    BROKEN = "error abort server_interrupted insufficient_system_resource network_error"
    UNKNOWN = ""


_ENDINGS = {word: ending for ending in Ending for word in ending.value.split()}


def ending_of(reason: object) -> Ending:
    if reason is None or reason == "":
        return Ending.WHOLE
    word = str(reason).strip().lower()
    ending = _ENDINGS.get(re.split(r"[:\s]", word)[0], Ending.UNKNOWN)
    # A reason may go on to give details, as `content_filter: RECITATION` does. A whole reply needs none.
    return Ending.UNKNOWN if ending is Ending.WHOLE and word not in _ENDINGS else ending
