"""The benchmarks that a jury scores. Each document is a `text` and its reference `answer`."""

import io
import json
from collections.abc import Iterable, Sequence
from concurrent.futures import ThreadPoolExecutor
from typing import Any
from urllib.parse import quote
from xml.etree import ElementTree

from lm_eval.task_helpers import Doc, download

ACI_BENCH_URL = (
    "https://raw.githubusercontent.com/wyim/aci-bench/e75b383172195414a7a68843ec4876e83e5409f7/"
    "data/challenge_data_json/{}_full.json"
)
ACI_BENCH_PARTS = ("clinicalnlp_taskB_test1", "clef_taskC_test3", "clinicalnlp_taskC_test2")
MED_DIALOG_URL = (
    "https://worksheets.codalab.org/rest/bundles/0x82f0c47f6d3e4462ae9ef8ea39eebe64/"
    "contents/blob/{}/test.json"
)
MEDICATION_QA_URL = (
    "https://github.com/abachaa/Medication_QA_MedInfo2019/raw/master/"
    "MedInfo2019-QA-Medications.xlsx"
)
MEDI_QA_URL = (
    "https://raw.githubusercontent.com/abachaa/MEDIQA2019/8eebd3bfa69728ab4040d7703a007811649a83fd/"
    "MEDIQA_Task3_QA/MEDIQA2019-Task3-QA-TestSet-wLabels.xml"
)
MTSAMPLES_LIST_URL = (
    "https://api.github.com/repos/raulista1997/benchmarkdata/contents/{folder}?ref={commit}"
)
MTSAMPLES_URL = "https://raw.githubusercontent.com/raulista1997/benchmarkdata/{commit}/{path}"
_REFERENCE_SECTIONS = ("PLAN:", "SUMMARY:", "FINDINGS:")  # in order of preference
_DOWNLOADS_AT_ONCE = 8

Splits = dict[str, list[Doc]]


def _splits(pairs: Iterable[tuple[str, str]]) -> Splits:
    return {"test": [{"text": text, "answer": answer} for text, answer in pairs if answer]}


def _summaries(urls: Iterable[str]) -> Splits:
    rows = (row for url in urls for row in json.loads(download(url).read_bytes())["data"])
    return _splits((row["src"], row["tgt"]) for row in rows)


def aci_bench(**unused: Any) -> Splits:
    return _summaries(map(ACI_BENCH_URL.format, ACI_BENCH_PARTS))


def med_dialog(site: str, **unused: Any) -> Splits:
    return _summaries([MED_DIALOG_URL.format(site)])


def medication_qa(**unused: Any) -> Splits:
    from python_calamine import CalamineWorkbook

    book = CalamineWorkbook.from_filelike(io.BytesIO(download(MEDICATION_QA_URL).read_bytes()))
    header, *rows = book.get_sheet_by_index(0, load_merged_cells=False).to_python()
    question, answer = header.index("Question"), header.index("Answer")
    return _splits((str(row[question]), str(row[answer])) for row in rows if row[answer] != "n/a")


def medi_qa(**unused: Any) -> Splits:
    """The reference is the answer that the experts ranked first."""
    best = "AnswerList/Answer[@ReferenceRank='1']/AnswerText"
    questions = ElementTree.parse(download(MEDI_QA_URL)).iterfind("Question")
    return _splits((q.findtext("QuestionText", ""), q.findtext(best, "")) for q in questions)


def mtsamples(folder: str, commit: str, hidden: Sequence[str], **unused: Any) -> Splits:
    """A report is a file, and is cut at the first of the `hidden` sections."""
    listing = download(MTSAMPLES_LIST_URL.format(folder=folder, commit=commit))
    names = [entry["name"] for entry in json.loads(listing.read_bytes())]
    paths = (quote(f"{folder}/{name}") for name in names if name.endswith(".txt"))
    with ThreadPoolExecutor(_DOWNLOADS_AT_ONCE) as pool:
        files = list(
            pool.map(download, (MTSAMPLES_URL.format(commit=commit, path=p) for p in paths))
        )
    return _splits(_report(file.read_text("utf-8", "replace"), hidden) for file in files)


def _report(text: str, hidden: Sequence[str]) -> tuple[str, str]:
    sections = (text.partition(name)[2].partition("\n")[0].strip() for name in _REFERENCE_SECTIONS)
    reference = next(filter(None, sections), "")
    shown = min((text.partition(name)[0] for name in hidden), key=len)
    return shown.strip(), reference
