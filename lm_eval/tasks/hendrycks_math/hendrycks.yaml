include: _common.yaml
task: hendrycks_math_${subject}
tag: math_word_problems
process_docs: !function problems.with_answers
doc_to_text: "Problem: {{problem}}\nAnswer:"
process_results: &score !function problems.score
reply_to_answer: !function lm_eval.answers.mathematics.stated_answer
metric_list: [{metric: exact_match}]
corrected:
  - {by: math_last_answer, value: *score, upstream: !function problems.score_between_dollars}
metadata: {version: 1.0}
