"""A RACE row is an article with all its questions. The last is asked, after the others, solved."""

import ast

from lm_eval.task_helpers import Doc


def article_and_questions(doc: Doc) -> str:
    *earlier, last = _problems(doc)
    return f"Article: {doc['article']}\n\n{''.join(map(_solved, earlier))}{last['question']}"


def last_options(doc: Doc) -> list[str]:
    return list(_problems(doc)[-1]["options"])


def last_answer(doc: Doc) -> int:
    return _answer(_problems(doc)[-1])


def _problems(doc: Doc) -> list[Doc]:
    return list(ast.literal_eval(doc["problems"]))


def _answer(problem: Doc) -> int:
    return "ABCD".index(problem["answer"])


def _solved(problem: Doc) -> str:
    question, answer = problem["question"], problem["options"][_answer(problem)]
    if question.endswith("  _  ."):
        return f"{question.removesuffix(' _  .')}{answer}\n"
    return f"Question: {question}\nAnswer: {answer}\n"
