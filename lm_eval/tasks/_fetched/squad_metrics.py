"""What task helpers use of `transformers.data.metrics.squad_metrics`, which 5.27 dropped."""

from lm_eval.answers.text_metrics import answer_words, same_words, word_f1


def normalize_answer(text: str) -> str:
    return " ".join(answer_words(text))


def compute_exact(a_gold: str, a_pred: str) -> int:
    return int(same_words(a_pred, a_gold))


def compute_f1(a_gold: str, a_pred: str) -> float:
    return word_f1(a_pred, a_gold)
