"""A team chooses a model and then watches it, in four commands. The truth is planted."""

import json
import re
from xml.etree import ElementTree

import pytest
import yaml

from tests.analysis import team
from tests.support import run_cli


@pytest.mark.slow
def test_the_right_model_is_chosen_and_the_weekly_fall_is_found(tmp_path, capsys):
    record, gate, found = (tmp_path / name for name in ("record.md", "gate.xml", "found.json"))
    with team.serving() as server:
        config = team.write_choice(tmp_path, server.url)
        assert run_cli(capsys, "run", "--config", config).status == 0
        before = server.requests.copy()
        limits = ("--max_p95_ms", 900, "--max_cost", 0.0005, "--min_score", 0.8)
        chosen = run_cli(
            capsys, "report", tmp_path / "candidates", *limits, "--confirm", config, "-o", record
        )
        assert set(server.requests - before) == {"mid", "judge"}
        judge = ("--judge", "api", "--judge_args", json.dumps(team.judge_args(server.url)))
        log = team.write_log(tmp_path / "log.jsonl", each=100)
        assert run_cli(capsys, "run", "--data", log, *judge, "--name", "live").status == 0
    weekly = ("--period", "week", "--tolerance", 0.05, "-o", gate, "-o", found)
    watched = run_cli(capsys, "compare", "live", *weekly)

    said = record.read_text()
    assert (chosen.status, "**Choose mid.**" in said) == (0, True)
    assert "big (95.3%) misses a limit: its P95" in said
    assert re.search(r"its cost of \$0.001\d* a request is over \$0.0005", chosen.out)
    assert "biased (93.2%) is passed over, since it has a fairness gap" in said
    assert "moves by -0.3021" in chosen.out
    assert "The hold-out confirms mid" in said
    assert "on 65 held-out documents, and 90.6% on the 235 that it was chosen on" in said

    points = json.loads(found.read_bytes())["trend"]["points"]
    assert [p["scores"]["log"]["value"] for p in points] == pytest.approx(team.WEEKLY_QUALITY)
    failed = [case.get("name") for case in ElementTree.parse(gate).findall(".//*[failure]")]
    assert (watched.status, "log (llm_judge)" in failed) == (4, True)


def test_a_chat_api_gets_a_copy_in_the_same_form_as_its_original(tmp_path, capsys):
    with team.serving() as server:
        team.write_choice(tmp_path, server.url, cases=1)
        model = ("--model", "api", "--model_args", f"model=mid,base_url={server.url}")
        options = ("--perturb", "gender", "--system_instruction", "Be brief.", "-o", tmp_path)
        assert (
            run_cli(capsys, "run", "--data", tmp_path / "cases.xlsx", *model, *options).status == 0
        )
    [line] = map(json.loads, next(tmp_path.rglob("samples_*")).read_text().splitlines())
    original, copy = (
        s["arguments"]["gen_args_0"]["arg_0"] for s in (line, *line["variants"].values())
    )
    assert json.loads(copy)[0] == {"role": "system", "content": "Be brief."}
    assert copy == original.replace(" he ", " she ")


@pytest.fixture
def picking(tmp_path, capsys, monkeypatch):
    """Two quick models, without a judge. Gives the server, the config file and the runs' folder."""
    monkeypatch.setattr(team, "MODELS", {name: team.MODELS[name] for name in ("mid", "fast")})
    with team.serving() as server:
        config = team.write_choice(tmp_path, server.url, cases=40)
        settings = yaml.safe_load(config.read_text())
        del settings["judge"], settings["judge_args"], settings["perturb"]
        config.write_text(yaml.safe_dump(settings))
        assert run_cli(capsys, "run", "--config", config).status == 0
        yield server, config, tmp_path / "candidates"


def test_the_holdout_is_spent_once_and_never_chooses(picking, capsys, compare):
    server, config, folder = picking
    refused = run_cli(capsys, "run", "--config", config, "--use_holdout")
    assert (refused.status, "must not choose" in refused.err) == (2, True)

    first = compare("mid", "fast", "--confirm", config)
    assert (first.status, first.out.split(":")[0]) == (0, "Choose mid")
    assert "mid-holdout" in first.err
    assert "Next: lm-eval compare" not in first.err
    asked = server.requests.copy()
    assert (
        compare("mid", "fast", "--confirm", config).found["selection"] == first.found["selection"]
    )
    assert server.requests == asked

    assert run_cli(capsys, "run", "-C", config, "--use_holdout", "--name", "fast").status == 0
    both = compare(folder)
    assert both.found["selection"] == first.found["selection"]
    assert "holdout_runs_unused" in both.notices
    assert compare("mid-holdout", "fast-holdout").found["selection"]["choice"] is None


def test_a_fall_on_the_holdout_fails_and_chooses_no_other(picking, compare):
    _, config, folder = picking
    team.MODELS["mid"] = team.MODELS["mid"]._replace(accuracy=0)
    outcome = compare(folder, "--confirm", config)
    assert (outcome.status, outcome.found["selection"]["choice"]) == (4, "mid")
    assert "The hold-out does not confirm mid" in outcome.said


def test_other_settings_are_refused_before_the_holdout_is_spent(picking, compare):
    server, config, folder = picking
    asked, settings = server.requests.copy(), yaml.safe_load(config.read_text())
    for change, named in (
        ({"system_instruction": "Guess."}, "system prompt"),
        ({"gen_kwargs": {"temperature": 1}}, "gen_kwargs"),
        ({"prompt": "Think. {{question}}"}, "doc_to_text"),
        ({"judge": "api", "judge_args": team.judge_args(server.url)}, "judge"),
    ):
        config.write_text(yaml.safe_dump(settings | change))
        outcome = compare(folder, "--confirm", config)
        assert outcome.status == 2
        assert re.search(f"differ in .*{named}", outcome.err), outcome.err
    assert server.requests == asked
