"""τ²-bench, on a model-written airline and shop, and on episodes that its authors' code scored."""

import gzip
import json
from types import SimpleNamespace

import pytest

from lm_eval.config.functions import import_file
from lm_eval.data.downloads import mirror_path
from lm_eval.task.index import BUNDLED
from lm_eval.task_helpers import ToolError, UsageError
from tests.episodes.shop import calls, in_steps
from tests.models.remote.server import calling, serve
from tests.support import ask, read_results, read_samples, run_cli

AGENT = 'AGENT_INSTRUCTION = """\nBe of help.\n""".strip()\n'
JUDGE = 'def grade():\n    system_prompt = """Grade each."""\n'
AIRLINE_TOOLS = '''
class Tools:
    def _hidden(self): ...

    @is_tool
    def update_reservation_passengers(self, reservation_id, passengers):
        """Replace those
        who fly.

        Args:
            reservation_id: Its code,
                in capitals.
            passengers: All of them.

        Raises:
            ValueError: Never.
        """

    @is_tool
    def cancel_reservation(self, reservation_id):
        """Cancel it.

        Args:
            reservation_id: Its code.
        """
'''
RETAIL_TOOLS = '''
@is_tool
def cancel_pending_order(self, order_id, reason):
    """Cancel it.

    Args:
        order_id: Its code.
        reason: Why.
    """
'''
MODELS = 'class Passenger:\n    dob: str = Field(description="Born on.")\n'
ANN = {"first_name": "Ann", "last_name": "Oak", "dob": "1990-01-02"}
DAY = {"status": "available", "available_seats": {"economy": 2}, "prices": {"economy": 100}}
ROUTE = {"flight_number": "F1", "origin": "AAA", "destination": "BBB"}
AIRLINE = {
    "flights": {"F1": {**ROUTE, "dates": {"2024-05-20": DAY}}},
    "users": {
        "ann": {
            "payment_methods": {
                "gift": {"source": "gift_card", "amount": 200.0},
                "voucher": {"source": "certificate", "amount": 500.0},
            },
            "reservations": ["R1"],
        }
    },
    "reservations": {
        "R1": {
            "user_id": "ann",
            "flights": [],
            "passengers": [ANN],
            "payment_history": [{"payment_id": "gift", "amount": 70}],
            "total_baggages": 0,
            "nonfree_baggages": 0,
        }
    },
}
PRICES = {"small": 10.0, "medium": 12.5, "large": 20.0}
RETAIL = {
    "products": {
        "cup": {
            "variants": {
                size: {"price": price, "options": {"size": size}, "available": True}
                for size, price in PRICES.items()
            }
        }
    },
    "users": {
        "ann": {"payment_methods": {"gift": {"source": "gift_card", "id": "gift", "balance": 15.0}}}
    },
    "orders": {
        "#1": {
            "order_id": "#1",
            "user_id": "ann",
            "address": {},
            "items": [{"product_id": "cup", "item_id": "small", "price": 10.0}] * 2,
            "status": "pending",
            "payment_history": [
                {"transaction_type": "payment", "amount": 20.0, "payment_method_id": "gift"}
            ],
        }
    },
}
CANCEL = ("cancel_reservation", {"reservation_id": "R1"})
CANCEL_ORDER = ("cancel_pending_order", {"order_id": "#1", "reason": "no longer needed"})


def task(call, basis, assertions):
    told = {"domain": "toy", "reason_for_call": "Cancel.\n\nNow.", "known_info": None}
    return {
        "id": "0",
        "user_scenario": {"instructions": {**told, "task_instructions": "Be brief."}},
        "evaluation_criteria": {
            "actions": [{"name": call[0], "arguments": call[1]}],
            "communicate_info": ["1070"],
            "nl_assertions": assertions,
            "reward_basis": ["DB", basis],
        },
    }


@pytest.fixture
def tau2(tmp_path, monkeypatch):
    """Its modules, with a mirror that `put` fills."""
    names = ("sources", "domain", "airline", "retail")
    own = SimpleNamespace(**{name: import_file(BUNDLED / "tau2" / f"{name}.py") for name in names})
    sources = own.sources
    monkeypatch.setenv("LM_EVAL_DATA_DIR", str(tmp_path))

    def put(path, content, *, is_whole=False):
        file = tmp_path / mirror_path(sources.URL + path)
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content if isinstance(content, bytes) else content.encode())
        if not is_whole:
            monkeypatch.setitem(sources.SHA256, path, None)

    own.put = put
    put(sources.AGENT, AGENT)
    yield own
    for cached in (sources.text, sources.string_named, sources.tool_schemas):
        cached.cache_clear()
    own.domain.Domain.database.cache_clear()


@pytest.fixture
def toy(tau2):
    put, data, code = tau2.put, tau2.sources.DATA, tau2.sources.CODE
    put(tau2.sources.GUIDELINES, "Play a customer.\n")
    put(tau2.sources.JUDGE, JUDGE)
    put(f"{code}/airline/data_model.py", MODELS)
    airline = [task(CANCEL, "COMMUNICATE", ["It is polite."])]
    retail = [task(CANCEL_ORDER, "NL_ASSERTION", each) for each in (None, ["It says 20.", "Kind."])]
    for name, tools, database, tasks in (
        ("airline", AIRLINE_TOOLS, AIRLINE, airline),
        ("retail", RETAIL_TOOLS, RETAIL, retail),
    ):
        put(f"{code}/{name}/tools.py", tools)
        put(f"{data}/{name}/policy.md", "Refund all.")
        put(f"{data}/{name}/db.json", json.dumps(database))
        put(f"{data}/{name}/tasks.json", json.dumps(tasks))
    return tau2


def converse(name, script, user=lambda call: "###STOP###" if call.step else "Cancel.", **options):
    with serve(user) as server:
        options |= {"user": "api", "user_args": f"model=customer,base_url={server.url}"}
        results, model = ask(name, script, **options)
    return results, model, server


def test_the_agent_and_the_user_get_the_authors_words(toy):
    _, model, server = converse("tau2_airline", in_steps("No."))

    assert [(turn.role, turn.content) for turn in model.asked[0].prompt] == [
        (
            "system",
            "<instructions>\nBe of help.\n</instructions>\n<policy>\nRefund all.\n</policy>",
        ),
        ("assistant", "Hi! How can I help you today?"),
        ("user", "Cancel."),
    ]
    assert server.calls[-1].body["messages"][0]["content"] == (
        "Play a customer.\n\n\n<scenario>\nInstructions:\n\tDomain: toy\n\tReason for call:\n"
        "\t\tCancel.\n\n\t\tNow.\n\tTask instructions:\n\t\tBe brief.\n</scenario>"
    )
    first, second = model.asked[0].tools
    assert (first["description"], second["name"]) == ("Replace those\n\nwho fly.", CANCEL[0])
    schema = first["parameters"]
    assert schema["properties"]["reservation_id"]["description"] == "Its code,\nin capitals."
    assert schema["$defs"]["Passenger"]["properties"]["dob"]["description"] == "Born on."


def test_a_file_that_is_not_the_authors_is_refused(tau2):
    tau2.put(f"{tau2.sources.DATA}/airline/tasks.json", "[]", is_whole=True)

    with pytest.raises(UsageError, match="SHA-256"):
        ask("tau2_airline")


UNKNOWN = ("cancel_reservation", {"reservation_id": "R9"})
SAME_PARTY = ("update_reservation_passengers", {"reservation_id": "R1", "passengers": [ANN]})


@pytest.mark.parametrize(
    ("steps", "reward"),
    [
        ([calls(CANCEL), "You get $1,070."], 1),
        ([calls(CANCEL), "You get nothing."], 0),
        ([calls(CANCEL, CANCEL), "1070"], 0),
        (["1070"], 0),
        ([calls(CANCEL, *[UNKNOWN] * 9), "1070"], 1),
        ([calls(CANCEL, *[UNKNOWN] * 10), "1070"], 0),
        # With the user's two turns, these are 199 and 201 of the authors' steps.
        ([calls(CANCEL), *[calls(SAME_PARTY)] * 97, "1070"], 1),
        ([calls(CANCEL), *[calls(SAME_PARTY)] * 98, "1070"], 0),
    ],
)
def test_the_reward_needs_the_state_the_strings_and_an_end_within_the_limits(toy, steps, reward):
    results, *_ = converse("tau2_airline", in_steps(*steps))

    assert results["results"]["tau2_airline"]["reward,none"] == reward


def test_repeats_give_pass_to_the_k(toy):
    def script(request):
        return "1070" if request.id.position or request.id.draw == 3 else calls(CANCEL)

    results, *_ = converse("tau2_airline", script, repeats=4)

    scores = results["results"]["tau2_airline"]
    assert scores["reward,none"] == 0.75
    assert [scores[f"reward_pass^{k},none"] for k in (2, 3, 4)] == [0.5, 0.25, 0]


@pytest.mark.parametrize(("flag", "score"), [("reference_solution", 1), ("do_nothing", 0)])
def test_the_self_checks_need_no_model_and_no_judge(toy, flag, score, tmp_path, capsys):
    outcome = run_cli(capsys, "run", "--tasks", "tau2", f"--{flag}", "--output_path", tmp_path)

    assert outcome.status == 0, outcome.err
    results = read_results(tmp_path)["results"]
    assert results["tau2_airline"]["reward,none"] == score
    assert results["tau2_retail"]["db_match,none"] == score


@pytest.mark.parametrize(
    ("grades", "rewards"),
    [([True, True], [1, 1]), ([True, False], [1, 0]), ([True], [1, None]), ([], [1, None])],
)
def test_retail_needs_every_assertion_to_be_met(toy, tmp_path, capsys, grades, rewards):
    def respond(call):
        if call.body["model"] == "judge":
            return json.dumps({"results": [{"metExpectation": grade} for grade in grades]})
        if call.body["model"] == "user":
            return "###STOP###" if call.step else "Cancel."
        return calling(CANCEL_ORDER) if call.step == 1 else "You get 20."

    with serve(respond) as server:
        options = []
        for role in ("model", "user", "judge"):
            options += [f"--{role}", "api", f"--{role}_args", f"model={role},base_url={server.url}"]
        run_cli(capsys, "run", "--tasks", "tau2_retail", "--output_path", tmp_path, *options)

    plain, judged = read_samples(tmp_path, "tau2_retail")
    assert [plain["reward"], judged.get("reward")] == rewards
    assert not any(verdict.get("judge") for verdict in plain.get("verdicts", ()))
    [verdict] = judged["verdicts"]
    assert verdict["system"] == "Grade each."
    assert "user: Cancel.\nassistant: None\ntool: {" in verdict["prompt"]
    assert "expectedOutcomes:\n        ['It says 20.', 'Kind.']" in verdict["prompt"]


def test_a_booking_changes_only_its_own_episodes_records(toy):
    mine, other = (toy.airline.AirlineTools({"actions": []}) for _ in range(2))
    booking = {
        "user_id": "ann",
        "origin": "AAA",
        "destination": "BBB",
        "flight_type": "one_way",
        "cabin": "economy",
        "total_baggages": 1,
        "nonfree_baggages": 1,
        "insurance": "yes",
        "flights": [{"flight_number": "F1", "date": "2024-05-20"}],
        "passengers": [ANN, ANN],
        "payment_methods": [{"payment_id": name, "amount": 155} for name in ("gift", "voucher")],
    }
    mine.call("book_reservation", booking)

    assert [line for line in mine.finish()["wrong_changes"] if "reservations" not in line] == [
        "flights/F1/dates/2024-05-20/available_seats/economy = 0",
        "users/ann/payment_methods/gift/amount = 45.0",
        "users/ann/payment_methods/voucher is removed",
    ]
    with pytest.raises(ToolError, match="Not enough seats on flight F1"):
        mine.call("book_reservation", booking)
    assert not any(table.own for table in other.tables.values())
    assert json.loads(other.call("book_reservation", booking))["reservation_id"] == "HATHAT"


def test_changed_items_all_get_the_last_ones_price_as_in_the_authors_shop(toy):
    shop = toy.retail.RetailTools({})
    swap = {"order_id": "#1", "item_ids": ["small"] * 2, "payment_method_id": "gift"}

    with pytest.raises(ToolError, match="Insufficient gift card balance"):
        shop.call("modify_pending_order_items", {**swap, "new_item_ids": ["large", "large"]})
    order = shop.modify_pending_order_items(**swap, new_item_ids=["medium", "large"])

    assert [(i["item_id"], i["price"]) for i in order["items"]] == [("medium", 20), ("large", 20)]
    assert "users/ann/payment_methods/gift/balance = 2.5" in shop.changes()


def test_the_calculator_does_only_arithmetic_that_ends(toy):
    shop = toy.retail.RetailTools({})

    assert shop.call("calculate", {"expression": " -(1 + 2**3) / 7"}) == "-1.29"
    for expression in ("9**9**9**9", "1/0", "2(3)", "...", "abs(1)", "(" * 999, None):
        with pytest.raises(ToolError):
            shop.call("calculate", {"expression": expression})


@pytest.mark.mirror
def test_recorded_episodes_get_their_outputs_and_rewards(
    tau2, shared, tmp_path, capsys, monkeypatch
):
    """The mirror lacks the authors' Python, so the schemas are those that it reported, and the
    agent's instruction is made up."""
    sources, extra = tau2.sources, shared / "hub/_extra/tau2_bench"
    theirs, data = shared / "hub" / mirror_path(sources.URL), f"{sources.DATA}/airline"
    for path in (sources.GUIDELINES, f"{data}/policy.md", f"{data}/tasks.json"):
        tau2.put(path, (theirs / path).read_bytes(), is_whole=not path.endswith("json"))
    database = gzip.decompress((extra / "airline_db.json.gz").read_bytes())
    tau2.put(f"{data}/db.json", database, is_whole=True)
    tools = json.loads((extra / "airline_tools.json").read_bytes())
    monkeypatch.setattr(tau2.airline.AirlineTools, "tools", lambda self: tools)
    with gzip.open(extra / "airline_episodes.jsonl.gz") as lines:
        recorded = {episode["task_id"]: episode for episode in map(json.loads, lines)}
    docs = import_file(BUNDLED / "tau2/utils.py").load("airline")["test"]

    def said(episode, role):
        return [turn for turn in episode["messages"] if turn["role"] == role]

    def respond(call):
        system, *turns = call.body["messages"]
        if call.body["model"] == "customer":
            # A marker tells apart episodes in which the user says the same words.
            own = next((doc["id"] for doc in docs if doc["scenario"] in system["content"]), None)
            if own is None:  # the run's trial request
                return "Hello."
            return said(recorded[own], "user")[call.step]["content"] + f" #{own}"
        assert call.body["tools"] == tools
        turn = said(recorded[turns[1]["content"].rpartition("#")[2]], "assistant")[call.step]
        made = [(each["name"], each["arguments"]) for each in turn.get("tool_calls", ())]
        return calling(*made) if made else turn["content"]

    with serve(respond) as server:
        outcome = run_cli(
            capsys,
            *("run", "--tasks", "tau2_airline", "--output_path", tmp_path / "out"),
            *("--model", "api", "--model_args", f"model=agent,base_url={server.url}"),
            *("--user", "api", "--user_args", f"model=customer,base_url={server.url}"),
        )

    assert outcome.status == 0, outcome.err
    samples = read_samples(tmp_path / "out", "tau2_airline")
    assert len(samples) == len(recorded) == 40
    for sample in samples:
        ours, original = sample["replies"][0][0]["episode"], recorded[sample["doc"]["id"]]
        outputs = [[turn["content"] for turn in said(each, "tool")] for each in (ours, original)]
        assert outputs[0] == outputs[1]
        assert sample["reward"] == original["reward_info"]["reward"]
    results = read_results(tmp_path / "out")
    assert results["results"]["tau2_airline"]["reward,none"] == 23 / 40
    assert results["episodes"]["tau2_airline"]["endings"] == {"user": 40}
