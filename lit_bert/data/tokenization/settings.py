"""The settings of a tokenizer that its `tokenizers` backend does not hold."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from typing import Literal


@dataclass(frozen=True)
class TokenizerSettings:
    # The token for each role, such as `mask_token`. A role that is absent has its usual spelling.
    special_tokens: Mapping[str, str] = field(default_factory=dict)
    truncation_side: Literal["right", "left"] = "right"
    # If both texts of a pair are truncated, one token of room may be left over. Google's BERT gives
    # it to the first text. transformers gives it to the longer one, and on a tie to the second.
    favours_first_text: bool = False
    uses_jieba: bool = False  # Words are found as in RoFormer, and not by the backend.


# A model that was stored without settings was trained with these.
AS_IN_BERT = TokenizerSettings(favours_first_text=True)
