"""What the writer, the translator and the panel are asked."""

from collections.abc import Sequence

from lm_eval.autobench.records import Passage, Proposal, Question
from lm_eval.judging.verdicts import fenced

# The search and the task file share these, so that a run repeats the search's final scores.
PANEL_TEMPLATE = (
    "Answer the question. Give only the final answer.\n\nQuestion: {{question}}\nAnswer:"
)
PANEL_MAX_TOKENS, PANEL_STOPS = 256, ("\nQuestion:",)
NOT_STATED, UNCLEAR = "NOT STATED", "UNCLEAR"
# What stands for the real thing in a format. A weak writer gives these back.
ANY_TOPIC = Proposal("Chess openings", "who invented them")
ANY_QUESTIONS = {"What is a young swan called?": "cygnet", "Who wrote Emma?": "Jane Austen"}
ANY_PROBLEM = "the problem"

_ONE_LINE = "prints only the final answer, on one line, exactly where that is possible"


def for_panel(question: Question) -> str:
    return PANEL_TEMPLATE.replace("{{question}}", question.text)


def for_topics(
    domain: str,
    advice: str,
    wanted: int,
    languages: Sequence[str],
    scored: Sequence[str],
    refused: Sequence[str],
) -> str:
    parts = [
        f"We are building a benchmark for language models. Its domain: {domain}",
        "A good topic matters in this domain, is hard for even the best model, separates strong "
        "models from weak ones, and ranks them otherwise than existing benchmarks do.",
    ]
    if scored:
        parts.append(
            "Topics tried so far, best first. Work out what the best have in common, and look "
            "for more like them. Spend a few proposals on untried parts of the domain.\n"
            + "\n".join(scored)
        )
    if refused:
        parts.append("Topics that could not be used:\n" + "\n".join(refused))
    layout, example = "its name, then what to ask about", ANY_TOPIC
    if languages:
        layout += f", then the language to ask in, one of {', '.join(languages)}"
        example = example._replace(language=languages[0])
    parts += [
        advice,  # near the end, or a small writer loses sight of it
        f"List {wanted} new topics, the most promising first. Give no reasons. Write one a line: "
        f"{layout}. In another domain, a line would be:\n{example}",
    ]
    return "\n\n".join(parts)


def for_questions(
    domain: str, topic: Proposal, passage: Passage, wanted: int, answers: Sequence[str]
) -> str:
    # Shown its earlier questions, a small writer copies them.
    used = "; ".join(answers)
    avoid = f"Questions with these answers are written already: {used}. Ask about other facts.\n"
    examples = "".join(f"Q: {text}\nA: {answer}\n" for text, answer in ANY_QUESTIONS.items())
    return (
        f"We are writing a quiz. {_subject(domain, topic)}\n"
        "Whoever takes it never sees the source, so each question must name what it is about and "
        "must not mention the source. Each asks for one fact. Its answer is a few words, not yes "
        f"or no, and not in the question. Examples of the format:\n\n{examples}\n"
        f"{_quoted(passage)}\n\n"
        f"{avoid if answers else ''}"
        f"Write {wanted} quiz questions that this source answers, each as a Q: line and a very "
        "short A: line."
    )


def for_problems(
    domain: str, topic: Proposal, libraries: str, wanted: int, written: Sequence[str]
) -> str:
    return (
        f"Write {wanted} problems. {_subject(domain, topic)}\n"
        "Each must be complete in itself, have one short right answer, and say in what form to "
        f"give it. After each, write a Python program that computes the answer and {_ONE_LINE}. "
        f"{_allowed(libraries)}\n"
        f"{_other_than(written)}"
        f"Use exactly this format for each:\nQ: {ANY_PROBLEM}\n```python\nthe program\n```"
    )


def for_second_look(question: Question, libraries: str) -> str:
    """It holds neither the first answer nor the first program."""
    if question.passage is None:
        return (
            f"Write a Python program that solves this problem and {_ONE_LINE}. "
            f"{_allowed(libraries)} Put it in a ```python block.\n\nProblem: {question.text}"
        )
    return (
        f"{_quoted(question.passage)}\n\n"
        "Answer the question from the source. "
        f"If the source doesn't tell, reply {NOT_STATED}. If a person without the source "
        f"couldn't tell what is being asked about, reply {UNCLEAR}.\n\n"
        f"Question: {question.text}\n\nReply in as few words as you can, not in a sentence."
    )


def for_translation(text: str, language: str, *, is_chat: bool) -> str:
    if not is_chat:
        return f"translate English to {language}: {text}"  # as T5 and its kin were trained
    return (
        f"Translate the text into {language}. Keep numbers and formulas as they are. If it is a "
        f"question, don't answer it. Reply with the translation alone.\n\nText: {text}"
    )


def _quoted(passage: Passage) -> str:
    return f"Source, on {passage.heading}:\n{fenced('source', passage.text)}"


def _subject(domain: str, topic: Proposal) -> str:
    focus = f" Ask about: {topic.focus}" if topic.focus else ""
    return f"Domain: {domain}. Topic: {topic.title}.{focus}"


def _allowed(libraries: str) -> str:
    return f"It may use the standard library, {libraries}, and has no input and no network."


def _other_than(written: Sequence[str]) -> str:
    listed = "".join(f"- {text}\n" for text in written)
    return f"These are written already, so ask other things:\n{listed}" if written else ""
