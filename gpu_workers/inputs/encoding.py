"""Turn a conversation into the tokens that a reward model reads."""

import threading
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, NamedTuple

if TYPE_CHECKING:
    from transformers import PreTrainedTokenizerBase


class EncodingError(ValueError):
    """This conversation cannot be encoded. Others still can."""


@dataclass(frozen=True)
class Encoded:
    ids: list[int]
    cut: int  # tokens dropped from the start
    token_types: list[int] | None = None  # for models that tell the two texts of a pair apart
    closing_pads: int = 0  # pad tokens after the one that the head reads

    def skipping(self, pad_id: int | None) -> "Encoded":
        pooled = len(self.ids) - 1
        while pooled > 0 and self.ids[pooled] == pad_id:
            pooled -= 1
        return replace(self, closing_pads=len(self.ids) - 1 - pooled)

    @property
    def up_to_pooled(self) -> list[int]:
        """All that a causal model needs, if its last token is read."""
        return self.ids[: -self.closing_pads] if self.closing_pads else self.ids


class _Tokens(NamedTuple):
    ids: list[int]
    framing: list[int]  # 1 for the special tokens that truncation must leave in place
    types: list[int] | None = None

    def without(self, positions: set[int]) -> "_Tokens":
        def rest(values: list[int]) -> list[int]:
            return [value for position, value in enumerate(values) if position not in positions]

        if not positions:
            return self
        return _Tokens(rest(self.ids), rest(self.framing), self.types and rest(self.types))


class ConversationEncoder:
    """Uses the tokenizer's chat template, or a (prompt, response) pair if it has none."""

    def __init__(
        self,
        tokenizer: "PreTrainedTokenizerBase",
        *,
        max_length: int,
        vocabulary_size: int,
        skipped_pad_id: int | None = None,
        closing_id: int | None = None,
    ) -> None:
        """`closing_id` is a token that the head is trained on, and that the chat template does not write."""
        self._skipped_pad_id, self._closing_id = skipped_pad_id, closing_id
        self._tokenizer = tokenizer
        self._max_length = max_length
        self._vocabulary_size = vocabulary_size
        # A call may reconfigure the Rust tokenizer, which raises if another thread is inside it.
        self._lock = threading.Lock()
        self._special_ids = set(tokenizer.all_special_ids) | {
            token_id for token_id, token in tokenizer.added_tokens_decoder.items() if token.special
        }
        sample = self._tokenize("a", return_special_tokens_mask=True)
        self._opening: list[int] = sample["input_ids"][:1] if sample["special_tokens_mask"][:1] == [1] else []

    def encode(self, messages: list[dict[str, str]]) -> Encoded:
        if not messages or messages[-1].get("role") != "assistant":
            raise EncodingError("the conversation must end with an assistant message")
        tokens = self._as_chat(messages) if self._tokenizer.chat_template else self._as_pair(messages)
        if not tokens.ids:
            raise EncodingError("the conversation has no tokens")

        cut = max(0, len(tokens.ids) - self._max_length)
        if cut:
            text_positions = [position for position, framing in enumerate(tokens.framing) if not framing]
            tokens = tokens.without(set(text_positions[:cut]))

        # On a GPU, one index out of range breaks every later batch of the process.
        if (highest := max(tokens.ids)) >= self._vocabulary_size:
            token = self._tokenizer.convert_ids_to_tokens(highest)
            raise EncodingError(f"the model has no embedding for the token {token!r}")
        return Encoded(tokens.ids, cut, tokens.types).skipping(self._skipped_pad_id)

    def _as_chat(self, messages: list[dict[str, str]]) -> _Tokens:
        try:
            text = self._tokenizer.apply_chat_template(messages, tokenize=False)
        except Exception as error:  # a template is a program, and may raise anything
            raise EncodingError(f"the chat template refuses the conversation: {first_line(error)}") from error
        ids = self._tokenize(text, add_special_tokens=False)["input_ids"]
        # Some templates write the opening token themselves, and others leave it to the tokenizer.
        if ids[:1] != self._opening:
            ids = self._opening + ids
        if self._closing_id is not None and ids[-1:] != [self._closing_id]:
            ids = [*ids, self._closing_id]
        framing = [0] * len(ids)
        if ids and ids[0] in self._special_ids:
            framing[0] = 1
        return _Tokens(ids, framing)

    def _as_pair(self, messages: list[dict[str, str]]) -> _Tokens:
        if not all(isinstance(message.get("content"), str) for message in messages):
            raise EncodingError("every message needs text as its content")
        *earlier, response = (message["content"] for message in messages)
        # Outside a list, an empty response would be read as "no second text".
        pairs = self._tokenize(["\n\n".join(earlier)], [response], return_special_tokens_mask=True)
        types = pairs["token_type_ids"][0] if "token_type_ids" in pairs else None
        tokens = _Tokens(pairs["input_ids"][0], pairs["special_tokens_mask"][0], types)
        return tokens.without(self._repeated_bos(tokens))

    def _repeated_bos(self, tokens: _Tokens) -> set[int]:
        """Llama's tokenizers open both texts of a pair with BOS."""
        bos = self._tokenizer.bos_token_id
        if bos in (self._tokenizer.eos_token_id, self._tokenizer.sep_token_id):
            return set()
        return {at for at in range(1, len(tokens.ids)) if tokens.framing[at] and tokens.ids[at] == bos}

    def _tokenize(self, *texts: Any, **options: Any) -> Any:
        try:
            with self._lock:
                return self._tokenizer(*texts, verbose=False, **options)
        except (TypeError, ValueError) as error:
            raise EncodingError("the tokenizer refuses the text; is it valid Unicode?") from error


def first_line(error: BaseException) -> str:
    lines = str(error).strip().splitlines()
    return lines[0][:200] if lines else type(error).__name__
