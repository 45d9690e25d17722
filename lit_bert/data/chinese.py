"""Where text is written without spaces."""

import re

HAN = "\u3400-\u4dbf\u4e00-\u9fff\uf900-\ufaff\U00020000-\U000323af"
_PUNCTUATION = "\u3001-\u303f\uff01-\uff0f\uff1a-\uff20\uff3b-\uff40\uff5b-\uff65"
_UNSPACED = f"[{HAN}{_PUNCTUATION}]"

HAN_CHARACTER = re.compile(f"[{HAN}]")
UNSPACED_CHARACTER = re.compile(_UNSPACED)
SPACE_IN_CHINESE = re.compile(rf"(?<={_UNSPACED})\s+|(?<!\s)\s+(?={_UNSPACED})")
