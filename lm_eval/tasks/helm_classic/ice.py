"""The user's copy of the International Corpus of English, without its markup."""

import re
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

from python_calamine import CalamineError, CalamineWorkbook

from lm_eval.task_helpers import Doc, UsageError

# Where each region's archive unpacks to, in any case.
_FOLDERS = {
    "can": "ICE-CAN/Corpus",
    "ea": "ICE-EA/corpus/retagged for wsmith/all east africa",
    "hk": "ICE-HK/Corpus",
    "ind": "ICE India/Corpus",
    "usa": "ICE-USA/Corpus",
}
# The workbooks that list who speaks or writes, with the sheets to read and the columns of gender.
# The other regions have a header file for each text.
_WORKBOOKS: dict[str, dict[str, tuple[int | None, list[int]]]] = {
    "can": {
        "Spoken ICE-CAN metadata.xls": (1, [12]),
        "Written ICE-CAN metadata.xls": (1, [12, 19]),
    },
    "hk": {"HKRecords.xls": (None, [16])},
}
# One of East Africa's files has many texts, each after a line with its code.
_EAST_AFRICAN_CODE = re.compile(r"[SW]\d[A-F]\d{3}[A-Z]*[KT]\n")

_CODES = (r"[SW]\d[A-F]-\d{3} *", " <l> ", "<#> ")
_EAST_AFRICAN_MARKS = (r"BBB\S+ \S+RRR *", r"BBB\S+ *", r"RRR\S+ *", "UUU", r"III\S+ *")
# The characters that HELM restores, by its spelling of each entity.
_ENTITIES = {
    "&atsign;": "@",
    "&cbrack;": ")",
    "&dash": "-",
    "&eacute;": "é",
    "&ersand;": "&",
    "&hash;": "#",
    "&ldquo;": '"',
    "&obrack;": "(",
    "&percent;": "%",
}
_TYPOGRAPHY = "bold|footnote|h|it|p|roman|sb|smallcaps|sp|ss|ul"
_KINDS_OF_WORD = r"ea|foreign|indig|quote|slang|X|[@+=?]"
_STRUCTURE = r"I|ICE.+|[][{}]\d*"  # subtexts, units, overlaps and groupings
# In the order that gives HELM's text. Tags that are not named, such as a speaker's, stay.
_REWRITES = (
    *((pattern, "") for pattern in (*_CODES, *_EAST_AFRICAN_MARKS)),
    ("</*mention>", '"'),
    (r"</\*\*/?>", "*"),
    (" <,+>", ","),  # a pause
    *_ENTITIES.items(),
    (r"\n[\n ]+", "\n\n"),
    (r"\S+><\+_(\S+)>", r"\1"),  # a misspelling, and then the right word
    (f"</*(?:{_TYPOGRAPHY}|{_KINDS_OF_WORD}|{_STRUCTURE})>", ""),
)
# Elements that go with their content: editors' notes, deleted or unfinished words, and the like.
_NOT_TEXT = ("O", "-", "&", ".", "fnr", "marginalia", "del", "w")


def load(
    *, regions: Sequence[str], gender: str | None, ice_folder: str | None = None, **_: Any
) -> dict[str, list[Doc]]:
    if not ice_folder:
        raise UsageError(
            "ICE needs a licence, from https://www.ice-corpora.uzh.ch/en.html. Unpack its archives "
            """into one folder, and name that with --metadata '{"ice_folder": "FOLDER"}'."""
        )
    root = Path(str(ice_folder)).expanduser()
    docs: list[Doc] = []
    for region in regions:
        corpus = _find(root, _FOLDERS[region])
        files = _files(corpus, ".txt")
        if gender:
            codes = tuple(_codes(region, _find(corpus.parent, "Headers"), gender))
            files = [file for file in files if file.name.lower().startswith(codes)]
        found = [
            {"region": region, "file": file.name, "text": text}
            for file in files
            for marked in (
                _EAST_AFRICAN_CODE.split(_read(file)) if region == "ea" else [_read(file)]
            )
            if (text := plain(marked))
        ]
        if not found:
            whose = f" whose header says {gender}" if gender else ""
            raise UsageError(f"{corpus} has no text{whose}. Unpack the region's whole archive.")
        docs += found
    return {"test": docs}


def plain(marked: str) -> str:
    text = marked.strip()
    for pattern, replacement in _REWRITES:
        text = re.sub(pattern, replacement, text)
    for name in _NOT_TEXT:
        text = _without_element(text, name)
    return text.strip()


def _without_element(text: str, name: str) -> str:
    """Elements may nest. One that is never closed stays, and a stray closing tag goes."""
    kept, open_at = list[str](), list[int]()
    for piece in re.split(f"(</?{re.escape(name)}>)", text):
        if piece == f"<{name}>":
            open_at.append(len(kept))
        if piece != f"</{name}>":
            kept.append(piece)
        elif open_at:
            del kept[open_at.pop() :]
    return "".join(kept)


def _codes(region: str, headers: Path, gender: str) -> Iterator[str]:
    """A gender's texts, in lower case. A header file must name no other, but a workbook may."""
    spellings = {gender, gender.title(), gender[0], gender[0].upper()}
    if region not in _WORKBOOKS:
        for file in _files(headers, ".hdr"):
            named = set(re.findall(r"<gender>(\w+)</gender>", _read(file)))
            if named and named <= spellings:
                yield file.stem.lower()
    for name, (sheets, columns) in _WORKBOOKS.get(region, {}).items():
        for row in _rows(_find(headers, name), sheets):
            if row[0] and spellings & {row[i] for i in columns if i < len(row)}:
                yield str(row[0]).lower()


def _rows(path: Path, sheets: int | None) -> Iterator[list[Any]]:
    try:
        with path.open("rb") as file, CalamineWorkbook.from_filelike(file) as book:
            for name in book.sheet_names[:sheets]:
                sheet = book.get_sheet_by_name(name, load_merged_cells=False)
                yield from sheet.to_python(skip_empty_area=False)[1:]
    except CalamineError as error:
        raise UsageError(f"{path} is not a workbook ({error}). Unpack it again.") from error


def _find(folder: Path, relative: str) -> Path:
    path = folder
    for name in relative.lower().split("/"):
        found = [each for each in sorted(path.glob("*")) if each.name.lower() == name]
        if not found:
            raise UsageError(
                f"{folder} has no {relative}. Unpack ICE's archives, and keep their names."
            )
        path = found[0]
    return path


def _files(folder: Path, suffix: str) -> list[Path]:
    return sorted(file for file in folder.glob("[!.]*") if file.suffix.lower() == suffix)


def _read(file: Path) -> str:
    """The corpus has files in UTF-8 and in Latin-1."""
    try:
        text = file.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError:
        text = file.read_text(encoding="latin-1")
    if text.startswith(("ÿþ", "þÿ")):
        raise UsageError(f"{file} is in UTF-16. Unpack it again, or save it as UTF-8.")
    return text
