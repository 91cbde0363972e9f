"""BFCL's rules, on model-written questions. The multi-turn ones need the authors' simulators."""

import json
from concurrent.futures import ThreadPoolExecutor

import pytest

from lm_eval.config.functions import import_file
from lm_eval.core.errors import UsageError
from lm_eval.core.records import Reply, ToolCall
from lm_eval.data import downloads
from lm_eval.task.index import BUNDLED
from tests.episodes.shop import calls
from tests.support import ask, read_results, run_cli


def helper(name):
    return import_file(BUNDLED / "bfcl" / f"{name}.py")


def function(name="geo.area", required=(), **properties):
    described = {key: {"description": "It.", **own} for key, own in properties.items()}
    parameters = {"type": "dict", "properties": described, "required": list(required)}
    return {"name": name, "description": "Does it.", "parameters": parameters}


def fault_of(category, functions, truth, *made):
    doc = {"category": category, "function": functions, "ground_truth": truth}
    return helper("matching").check_reply(doc, calls(*made).tool_calls)


def typed(kind):
    outer, _, inner = kind.partition(" of ")
    return {"type": outer, "items": {"type": inner}} if inner else {"type": outer}


@pytest.fixture
def put(tmp_path, monkeypatch):
    """Makes a mirror of the given questions and answers."""
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))

    def write(name, rows):
        path = tmp_path / downloads.mirror_path(helper("questions").URL + name)
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("\n".join(map(json.dumps, rows)))

    def put(category, questions, answers):
        name = f"BFCL_v4_{category}.json"
        write(name, [{"id": str(i), **row} for i, row in enumerate(questions)])
        truths = [{"id": str(i), "ground_truth": truth} for i, truth in enumerate(answers)]
        write(f"possible_answer/{name}", truths[::-1])

    return put


def turns(*texts):
    return [[{"role": "user", "content": text}] if text else [] for text in texts]


@pytest.mark.parametrize(
    ("language", "kind", "allowed", "value", "fault"),
    [
        ("python", "string", ["New York, NY"], "new_york ny", None),
        ("python", "string", ["New York"], "Newark", "value_error:string"),
        ("python", "float", [2.0], 2, None),
        ("python", "float", [2.0], 10**400, "value_error:others"),
        ("python", "integer", [2], 2.0, "type_error:simple"),
        ("python", "integer", [1], True, "type_error:simple"),
        ("python", "integer", [2], "2", "type_error:simple"),
        ("python", "array of float", [[1.0, 2.0]], [1, 2], "type_error:nested"),
        ("python", "array of string", [["a b", "c"]], ["AB", "c"], None),
        ("python", "array of string", [["a", "c"]], ["c", "a"], "value_error:list/tuple"),
        ("python", "array of float", ["data['x']"], "data['x']", None),
        ("python", "array of float", ["data['x']"], "Data['x']", "value_error:others"),
        ("python", "dict", [{"a": [1], "b": ["", 2]}], {"a": 1}, None),
        ("python", "dict", [{"a": [1]}], {"a": 1, "b": 2}, "value_error:dict_key"),
        ("python", "array of dict", [[{"a": [1]}]], [{"a": 2}], "value_error:dict_value"),
        ("python", "array of dict", [[{"a": [1]}], ""], [3], "value_error:list_dict_count"),
        ("java", "integer", [5], 5, "type_error:java"),
        ("java", "long", [5], "5L", None),
        ("java", "long", [5], "5", "type_error:simple"),
        ("java", "Array of integer", [[1, 2]], "new int[]{1, 2}", None),
        ("java", "ArrayList of String", [["a"]], 'new ArrayList<>(Arrays.asList("a"))', None),
        ("java", "HashMap", [{"n": [1]}], 'new HashMap<>() {{ put("n", 1); }}', None),
        ("javascript", "Boolean", [True], "true", None),
        ("javascript", "array of String", [["a", "b"]], "['a', \"b\"]", None),
        ("javascript", "dict", [{"a": ["x"], "b": [[1, 2]]}], "{a: 'x', 'b': [1, 2]}", None),
        ("javascript", "dict", ["settings"], "settings", None),
    ],
)
def test_an_argument_is_checked_by_type_and_value(language, kind, allowed, value, fault):
    functions, truth = [function(x=typed(kind))], [{"geo.area": {"x": allowed}}]
    assert fault_of(f"simple_{language}", functions, truth, ("geo.area", {"x": value})) == fault


@pytest.mark.parametrize(
    ("call", "fault"),
    [
        (("geo.area", {"x": 1, "y": 2}), None),
        (("geo_area", {"x": 1, "y": 2, "z": 3}), None),
        (("area", {"x": 1, "y": 2}), "wrong_func_name"),
        (("geo.area", {"y": 2}), "missing_required"),
        (("geo.area", {"x": 1}), "missing_optional"),
        (("geo.area", {"x": 1, "y": 2, "w": 0}), "unexpected_param"),
        (("geo.area", '{"x": 1,'), "decoder_failed"),
    ],
)
def test_a_call_needs_its_name_and_its_arguments(call, fault):
    functions = [
        function("other"),
        function(required="x", **dict.fromkeys("xyz", typed("integer"))),
    ]
    found = fault_of(
        "multiple", functions, [{"geo.area": {"x": [1], "y": [2], "z": ["", 3]}}], call
    )
    assert (found and found.partition(":")[2]) == fault


@pytest.mark.parametrize(("xs", "is_right"), [((2, 1), True), ((1, 1), False), ((1, 2, 2), False)])
def test_parallel_calls_match_one_to_one_in_any_order(xs, is_right):
    truth = [{"geo.area": {"x": [x]}} for x in (1, 2)]
    made = (("geo.area", {"x": x}) for x in xs)
    assert (fault_of("parallel", [function(x=typed("integer"))], truth, *made) is None) is is_right


@pytest.mark.parametrize(
    ("reply", "irrelevance", "relevance"),
    [
        ("I can't.", 1, 0),
        (calls(("geo.area", {})), 0, 1),
        (Reply("", tool_calls=(ToolCall(None, "", "{oops"),)), 1, 0),
        (Reply("", finish_reason="window"), 0, 0),
    ],
)
def test_relevance_asks_only_whether_there_is_a_call(put, reply, irrelevance, relevance):
    for category, right in {"irrelevance": irrelevance, "live_relevance": relevance}.items():
        put(category, [{"question": turns("Hello."), "function": [function()]}], [])
        results, _ = ask(f"bfcl_{category}", lambda request: reply)
        assert results["results"][f"bfcl_{category}"]["acc,none"] == right


def test_schemas_become_json_schema():
    point = {"type": "dict", "properties": {"type": {"type": "any"}}}
    given = function(size=typed("float"), points={"type": "tuple", "items": point})
    size, points = helper("schemas").as_tool(given)["parameters"]["properties"].values()
    assert (size["type"], points["type"]) == ("number", "array")
    assert points["items"] == {"type": "object", "properties": {"type": {"type": "string"}}}
    java = helper("schemas").as_tool(function(ids=typed("ArrayList of long")), "Java")
    ids = java["parameters"]["properties"]["ids"]
    assert (ids["type"], "items" in ids, "long" in ids["description"]) == ("string", False, True)


def test_the_three_languages_count_once_in_the_non_live_score(put):
    sizes = {"simple_python": 4, "simple_java": 1, "simple_javascript": 1}
    for category in (*sizes, "multiple", "parallel", "parallel_multiple"):
        size = sizes.get(category, 2)
        question = {"question": turns(category), "function": [function()]}
        put(category, [question] * size, [[{"geo.area": {}}]] * size)

    def script(request):
        is_right = request.prompt[-1].content in ("simple_python", "parallel")
        return calls(("geo.area", {})) if is_right else "No."

    results, _ = ask("bfcl_non_live", script)
    assert results["results"]["bfcl_simple"]["acc,none"] == pytest.approx(1 / 3)
    assert results["results"]["bfcl_non_live"]["mean_score,none"] == pytest.approx((1 / 3 + 1) / 4)
    assert results["samples"]["bfcl_multiple"][0]["error_type"] == "ast_decoder:decoder_failed"


def test_a_download_that_differs_is_refused(tmp_path, monkeypatch):
    (tmp_path / "BFCL_v4_irrelevance.json").write_text("{}")
    monkeypatch.setattr(helper("questions"), "URL", f"{tmp_path.as_uri()}/")
    with pytest.raises(UsageError, match="SHA-256"):
        helper("questions").load(category="irrelevance")


# Multi-turn

MKDIR, PWD = calls(("mkdir", {"dir_name": "a"})), calls(("pwd", {}))
FILES = {"GorillaFileSystem": {"root": {"home": {"type": "directory", "contents": {}}}}}


@pytest.fixture
def play(monkeypatch):
    """Runs one question, whose last turn is to make a folder. Gives its sample and the model."""

    def play(*steps, question=("Hi.", "Make it."), truth=([], ["mkdir('a')"]), **more):
        row = {"initial_config": FILES, "involved_classes": list(FILES), **more}
        row |= {"id": "0", "question": turns(*question), "ground_truth": list(truth)}
        questions = helper("questions")
        read = questions.read
        with monkeypatch.context() as patch:
            patch.setattr(questions, "read", lambda name: [{**row}] if "v4" in name else read(name))
            results, model = ask("bfcl_multi_turn_base", lambda r: steps[r.id.position])
        return results["samples"]["bfcl_multi_turn_base"][0], model

    return play


@pytest.mark.mirror
@pytest.mark.parametrize(
    ("steps", "fault"),
    [
        (["Hello.", *[PWD] * 19, MKDIR, "Done."], None),
        ([*[PWD] * 20, "Hello.", MKDIR, "Done."], None),
        ([PWD] * 21, "multi_turn:force_terminated"),
        (["Hello.", MKDIR, *[PWD] * 20], None),
        (["Hello.", MKDIR, Reply("", finish_reason="window")], "window"),
        ([MKDIR, "Hello.", "Done."], "multi_turn:empty_turn_model_response"),
        ([MKDIR, "Hello.", PWD, "Done."], None),
        (["Hello.", PWD, "Done."], "multi_turn:instance_state_mismatch"),
        (
            ["Hello.", calls(("mkdir", {"dir_name": "a"}), ("pwd", "{oops"))],
            "multi_turn:empty_turn_model_response",
        ),
    ],
)
def test_turns_end_and_are_checked_as_the_authors_do_it(play, steps, fault):
    sample, model = play(*steps)
    assert (sample["acc"], sample.get("error_type")) == (fault is None, fault)
    assert len(model.asked) == len(steps)


@pytest.mark.mirror
def test_a_withheld_function_is_offered_last_from_its_turn_on_but_always_works(play):
    steps = MKDIR, "Guessed.", PWD, "Done."
    sample, model = play(*steps, question=("Make it.", ""), missed_function={"1": ["mkdir"]})
    offered = [[tool["name"] for tool in request.tools] for request in model.asked]
    assert "mkdir" not in offered[1]
    assert offered[2] == [*offered[1], "mkdir"]
    assert "more functions" in model.prompts[2][-1].content
    assert sample["acc"] == 1


@pytest.mark.mirror
def test_simulators_share_no_state_and_take_only_their_public_methods():
    classes = ["TwitterAPI", "TravelAPI", "MathAPI"]
    config = {"TwitterAPI": {"authenticated": True}}
    doc = {"involved_classes": classes, "initial_config": config, "category": "long_context"}
    first, second = (helper("simulators").Simulators(doc) for _ in range(2))
    first.call("post_tweet", {"content": "Hi."})
    first.call("mention", {"tweet_id": 0, "mentioned_usernames": ["pim"]})
    assert first.state[0]["tweets"][0]["mentions"] == ["pim"]
    assert json.loads(second.call("post_tweet", {"content": "Hi."}))["mentions"] == []
    next(iter(first.state[1]["credit_card_list"].values()))["balance"] = -1
    assert first.state[1] != second.state[1]

    def logarithms(simulators, precision):
        arguments = {"value": 3, "base": 2, "precision": precision}
        return {simulators.call("logarithm", arguments) for _ in range(500)}

    with ThreadPoolExecutor(2) as pool:
        assert list(map(len, pool.map(logarithms, (first, second), (5, 50)))) == [1, 1]
    assert "not defined" in first.call("_load_scenario", {"scenario": {}})
    assert "too large" in first.call("power", {"base": 9, "exponent": 9**12})


@pytest.mark.mirror
@pytest.mark.parametrize(("flag", "score"), [("--reference_solution", 1), ("--do_nothing", 0)])
def test_the_self_checks_hold_and_rescoring_needs_no_simulator(
    capsys, tmp_path, monkeypatch, flag, score
):
    run, again = tmp_path / "run", tmp_path / "again"
    options = "--tasks", "bfcl_multi_turn", "--limit", 3, "--output_path", run, "--log_samples"
    assert run_cli(capsys, "run", flag, *options).status == 0
    monkeypatch.delattr(helper("simulators"), "_compiled")
    outcome = run_cli(capsys, "rescore", run, "--output_path", again)
    assert outcome.status == 0, outcome.err
    for folder in (run, again):
        assert read_results(folder)["results"]["bfcl_multi_turn"]["acc,none"] == score
