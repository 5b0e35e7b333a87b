"""The response within text that a trainer decoded."""

import pytest

from rewardline import InputError
from rewardline._pipeline.rollouts.special_tokens import after_prompt, without_end_token

PROMPT = "<s>[user] Is the cafe\u0301 open , or shut ?\n[assistant reply begins]\n"
ECHO = " Yes.\n[assistant reply begins]\nYes."


@pytest.mark.parametrize(
    "decoded",
    [
        PROMPT,
        PROMPT.replace("e\u0301", "é"),
        PROMPT.replace(" ,", ",").replace("<s>", "<s> "),
        f"<s>{PROMPT}",
        PROMPT[30:],
        f"\ufffd{PROMPT[23:]}",
    ],
)
@pytest.mark.parametrize("response", ["", ECHO])
def test_the_prompt_is_cut_off_however_tokenising_changed_it(decoded, response):
    assert after_prompt(decoded + response, PROMPT) == response


def test_another_prompt_is_not_scored_as_part_of_the_response():
    with pytest.raises(InputError, match="does not begin with its prompt"):
        after_prompt(f"Something else.{ECHO}", PROMPT)


def test_only_a_last_end_token_is_cut_off():
    assert without_end_token("a</s>b<|im_end|>\n", None) == "a</s>b"
    assert without_end_token("a ", None) == "a "
    assert without_end_token("a</s>[END]", "[END]") == "a</s>"
