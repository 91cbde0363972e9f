import random

from datasets import Dataset

from lm_eval.tasks.gpqa import options


def row(question, correct="right", wrong=("w1", "w2", "w3")):
    incorrect = {f"Incorrect Answer {n}": text for n, text in enumerate(wrong, start=1)}
    return {"Question": question, "Correct Answer": correct, **incorrect}


ROWS = [row(f"q{n}") for n in range(12)]
BRACKETS = row("Which x?", "x = [a+b]", ("x = [a-b]", "y", None))


def shuffled(rows, metadata=(), **arguments):
    metadata = {"random_seed": 0, **dict(metadata)}
    return options.shuffle(Dataset.from_list(rows), metadata=metadata, **arguments)


def letters(docs):
    return "".join(doc["answer"][1] for doc in docs)


def test_the_order_is_upstreams_for_a_task_run_alone_whatever_was_drawn_before():
    random.random()
    assert letters(shuffled(ROWS)) == "DCDCCACADBBD"


def test_the_seed_changes_the_order_unless_the_task_fixes_its_own():
    assert letters(shuffled(ROWS, {"random_seed": 1})) != letters(shuffled(ROWS))
    assert shuffled(ROWS, {"random_seed": 1}, fixed_seed=42) == shuffled(ROWS, fixed_seed=42)


def test_on_request_the_order_depends_only_on_the_row_and_the_seed():
    option = {"gpqa_shuffle_per_row": True}
    docs = shuffled(ROWS, option)
    assert shuffled(ROWS[5:], option) == docs[5:]
    assert shuffled(ROWS, {**option, "random_seed": 1}) != docs
    assert len(set(letters(docs))) > 1


def test_the_target_labels_the_right_option_in_the_prompt():
    assert all(f"{doc['answer']} right\n" in options.ask(doc) for doc in shuffled(ROWS))


def test_brackets_are_deleted_only_to_match_upstream():
    kept, plain = shuffled([BRACKETS, ROWS[0]], drop_brackets=True)
    assert f"{kept['answer']} x = [a+b]\n" in options.ask(kept)
    assert (options.has_brackets(kept), options.has_brackets(plain)) == ("gpqa_keep_brackets", None)
    [merged] = shuffled([BRACKETS], {"match_upstream": True}, drop_brackets=True)
    assert options.ask(merged).count("x = \n") == 2
