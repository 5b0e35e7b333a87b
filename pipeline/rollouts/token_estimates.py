"""About how many tokens a model will read, without its tokenizer."""

from rewardline._pipeline.rollouts.images import Part, picture_at
from rewardline._pipeline.rollouts.types import Message

BYTES_IN_A_TOKEN = 4


def rough_tokens(*texts: str) -> int:
    return sum(len(text.encode(errors="replace")) for text in texts) // BYTES_IN_A_TOKEN + 1


def request_tokens(messages: list[Message]) -> int:
    """Of messages whose content is text, or parts of the types `text` and `image_url`."""
    texts, images = [], 0
    for message in messages:
        content = message["content"]
        parts: list[Part] = [{"text": content}] if isinstance(content, str) else content
        for part in parts:
            if "text" in part:
                texts.append(part["text"])
            else:
                images += picture_at(part["image_url"]["url"]).tokens
    return rough_tokens(*texts) + images
