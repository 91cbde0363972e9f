import json
import re
from pathlib import Path

import pytest
from typing_extensions import is_typeddict

from lm_eval.core.errors import UsageError
from lm_eval.results import schema
from lm_eval.results.read import find_run, map_samples, read_results, stream_samples
from lm_eval.results.schema import TaskRecord, Trait, has_trait
from lm_eval.uploads.outgoing import WITHHELD, redacted

STORED = Path(__file__).parents[1] / "promises" / "stored"
SCORES = {"results": {"t": {"acc,none": 0.5}}}
OURS = {**SCORES, "format_version": 1}


@pytest.fixture
def read(tmp_path):
    def written_and_read(content):
        (tmp_path / "r.json").write_text(json.dumps(content))
        return read_results(tmp_path / "r.json")

    return written_and_read


@pytest.mark.parametrize("path", sorted(STORED.glob("*/runs/*/results_*")), ids=lambda p: p.name)
def test_a_stored_run_is_read_exactly_as_it_was_written(path):
    run = find_run(str(path))
    assert json.dumps(run.summary) == json.dumps(json.loads(path.read_bytes()))
    for file in run.samples.values():
        assert list(stream_samples(file)) == list(map(json.loads, file.read_bytes().splitlines()))


def test_unknown_keys_nan_and_half_a_surrogate_pair_are_kept(read):
    content = {
        **OURS,
        "mine": [1],
        "step": float("nan"),
        "model_name": "a\ud800",
        "diagnostics": {"t\ud800": {"caveats": {"\ud800": 1}, "\ud800": 2}},
    }
    assert json.dumps(read(content)) == json.dumps(content)


def test_damage_to_our_own_file_is_named(read):
    with pytest.raises(UsageError, match=r"not as a run writes it \(usage: requests: "):
        read({**OURS, "usage": {"requests": "many"}})


def test_another_programs_file_loses_only_the_parts_that_have_another_shape(read):
    configs = {"t": {"metadata": [{"version": 0}], "repeats": 1}, "u": 5}
    found = read({**SCORES, "date": "May", "configs": configs, "n-samples": {"t": 3}})
    assert "date" not in found
    assert (found["configs"], found["n-samples"]) == ({"t": {"repeats": 1}}, {})


def test_a_users_metadata_may_have_the_name_of_our_own(read):
    found = read({**OURS, "configs": {"t": {"metadata": {"data_file": "mine.csv", "a": 1}}}})
    assert found["configs"]["t"]["metadata"] == {"a": 1}


def test_a_line_without_its_replies_is_named(tmp_path):
    (path := tmp_path / "samples.jsonl").write_text('\n{"doc_id": 0, "doc": {}, "arguments": {}}')
    with pytest.raises(UsageError, match=r"jsonl:2: not a line of samples .*resps"):
        list(stream_samples(path))


def test_an_unlisted_section_is_copied_by_rescore_and_may_hold_text():
    assert has_trait("mine", Trait.TEXT)
    assert not has_trait("mine", Trait.RECOMPUTED)
    assert has_trait("judging", Trait.RECOMPUTED)
    assert has_trait("metadata", Trait.SECRETS, TaskRecord)


def test_redacted_results_hold_no_key_and_no_withheld_text():
    counts = {"it quotes QUESTION": 2, "run_not_listed": 1}
    results = {
        **OURS,
        "config": {"model_args": "model=m,api_key=sk-QUESTION-123"},
        "configs": {"t": {"withhold_text": True, "fewshot_config": {"samples": ["QUESTION"]}}},
        "failures": [{"task": "t", "doc_id": 0, "error": "bad QUESTION"}],
        "diagnostics": {"t": {"caveats": counts, "notices": dict(counts)}},
        "mine": {"t": ["QUESTION"]},
    }
    before, found = json.dumps(results), redacted(results)
    assert "QUESTION" not in json.dumps(found)
    assert found["diagnostics"]["t"]["notices"] == {"run_not_listed": 1, WITHHELD: 2}
    assert json.dumps(results) == before


def test_every_key_that_analysis_and_report_get_is_in_the_schema():
    """mypy refuses a misspelt `record["key"]`, but lets `record.get("key")` pass."""
    records = [each for each in vars(schema).values() if is_typeddict(each)]
    known = {key for record in records for key in record.__annotations__}
    # These are in parts whose keys the schema leaves open.
    known |= {"sample_len", "metric", "aggregation", "perturbed", "scorer", "rescale"}
    known |= {"looks_random", "own_lists", "temperature"}
    package = Path(schema.__file__).parents[1]
    for path in (*package.glob("analysis/*.py"), *package.glob("report/*.py")):
        keys = re.findall(r"""\.get\(["']([\w-]+)["']""", path.read_text(encoding="utf-8"))
        assert set(keys) <= known, path


@pytest.mark.parametrize(
    "added", [{"date": "2026-05-01"}, {"step": "final"}, {"model_name": None}, {"run_name": 7}]
)
def test_what_a_script_or_upstream_says_of_our_run_may_have_any_shape(read, added):
    assert read({**OURS, **added}) == OURS


def test_a_line_in_another_encoding_is_not_quoted(tmp_path):
    (path := tmp_path / "samples.jsonl").write_text('{"doc": "private"}\n', encoding="utf-16")
    with pytest.raises(UsageError, match=r"jsonl:1: not a line of samples .*utf-16") as raised:
        list(map_samples(path, lambda line, offset: line))
    assert "\\x00" not in str(raised.value)
