"""CoNLL-U, the format of Universal Dependencies: https://universaldependencies.org/format.html."""

import re
from collections.abc import Iterator

from lit_bert.data.io.cells import TableRow
from lit_bert.data.io.source import BadRow
from lit_bert.errors import UserError
from lit_bert.tasks.tag.readers.file import TaggedFile
from lit_bert.tasks.tag.readers.lines import all_rows, blocks
from lit_bert.tasks.tag.readers.sentences import Sentence, is_prefixed
from lit_bert.tasks.tag.schemes import OUTSIDE

_COLUMNS = ("id", "form", "lemma", "upos", "xpos", "feats", "head", "deprel", "deps", "misc")
_FORM, _UPOS, _FEATS, _HEAD, _MISC = map(_COLUMNS.index, ("form", "upos", "feats", "head", "misc"))
# A word has a number, a token of several words has a range, and an empty node has a decimal.
_ID = re.compile(r"([0-9]{1,9})(?:-([0-9]{1,9})|\.[0-9]+)?")
_ATTRIBUTE = re.compile(r"# ?([^=]+?) = (.*)")  # A comment such as `# sent_id = 1`.
_UNSPECIFIED = "_"


def fits(file: TaggedFile) -> bool:
    rows = [cells for _, cells in file.first_rows if cells and not _is_comment(cells)]
    words = [cells for cells in rows if len(cells) == len(_COLUMNS) and _ID.fullmatch(cells[0])]
    # Other files have ten columns too, with a tag in the last one.
    end_in_tags = sum(is_prefixed(cells[-1]) for cells in words) > 0.9 * len(words)
    have_heads = all(re.fullmatch("[0-9]+|_", cells[_HEAD]) for cells in words)
    is_named = file.source.suffix == ".conllu" and bool(words)
    return (is_named or (len(words) > 0.9 * len(rows) and have_heads)) and not end_in_tags


def read(file: TaggedFile) -> Iterator[Sentence]:
    source = file.source
    has_words = has_tags = False
    for lines in blocks(source, all_rows(source)):
        block = [row for row in lines if not _is_comment(row[1])]
        checked = list(source.parsed(block, lambda cells, n: (n, _checked(file, cells))))
        words = [(number, cells) for number, cells in checked if cells[0].isdecimal()]
        if len(checked) < len(block) or not words:
            continue
        tags = [_tag(file, cells) for _, cells in words] if file.labelled else None
        has_words = True
        has_tags = has_tags or tags is None or set(tags) != {OUTSIDE}
        forms = [cells[_word_column(file)] or " " for _, cells in words]
        comments = (_ATTRIBUTE.fullmatch(" ".join(cells)) for _, cells in lines)
        source.set_row({match[1]: match[2] for match in comments if match})
        yield Sentence(forms, tags, [number for number, _ in words], _spaces(checked))
    if has_words and not has_tags:
        raise UserError(
            f"{source} has no tags in {file.tag_column or 'upos'!r}; --data.tag_column takes "
            f"{', '.join(_COLUMNS[2:])}, or the name of an attribute in feats or misc"
        )


def _is_comment(cells: list[str]) -> bool:
    return bool(cells) and cells[0].startswith("#")


def _checked(file: TaggedFile, cells: list[str]) -> list[str]:
    file.source.check_text("".join(cells))
    if len(cells) != len(_COLUMNS):
        raise BadRow(f"expected the {len(_COLUMNS)} columns of CoNLL-U, found {len(cells)}")
    if not _ID.fullmatch(cells[0]):
        raise BadRow(f"{cells[0][:50]!r} is not the number of a word")
    return cells


def _column(name: int | str) -> int | None:
    numbers = {str(index + 1): index for index in range(len(_COLUMNS))}
    return (numbers | {each: i for i, each in enumerate(_COLUMNS)}).get(str(name).lower())


def _word_column(file: TaggedFile) -> int:
    return _column(file.options.text_column or "") or _FORM


def _tag(file: TaggedFile, cells: list[str]) -> str:
    chosen = file.tag_column
    if chosen is None:
        tag = "S" if file.options.of_words else cells[_UPOS]
    elif (index := _column(chosen)) is not None:
        tag = cells[index]
    else:
        pairs = (each.partition("=") for each in f"{cells[_FEATS]}|{cells[_MISC]}".split("|"))
        tag = next((value for key, _, value in pairs if key.lower() == str(chosen).lower()), "")
    return OUTSIDE if tag in ("", _UNSPECIFIED) else tag


def _spaces(rows: list[TableRow]) -> list[bool] | None:
    """Return whether a space follows each word, or None if the sentence does not say."""
    words = {int(cells[0]): cells for _, cells in rows if cells[0].isdecimal()}
    spaces = {number: _has_space_after(cells) for number, cells in words.items()}
    for _, cells in rows:
        first, is_range, last = cells[0].partition("-")
        if is_range and (inside := [n for n in words if int(first) <= n <= int(last)]):
            # "We've" is "We" and "'ve" side by side, but the Spanish "del" is "de" and "el".
            is_joined = "".join(words[n][_FORM] for n in inside) == cells[_FORM]
            spaces |= dict.fromkeys(inside, not is_joined) | {inside[-1]: _has_space_after(cells)}
    found = [spaces[int(cells[0])] for _, cells in rows if cells[0].isdecimal()]
    return None if all(found) else found


def _has_space_after(cells: list[str]) -> bool:
    return "SpaceAfter=No" not in cells[_MISC].split("|")
