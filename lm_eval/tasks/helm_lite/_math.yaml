dataset_path: DigitalLearningGmbH/MATH-lighteval
dataset_name: ${subject}
fewshot_split: train
test_split: test
process_docs: !function worked_answers.easiest
num_fewshot: 8
description: "Given a mathematics problem, determine the answer. Simplify your answer as much as possible.\n###\n"
doc_to_text: "Problem: {{problem}}\nAnswer:"
doc_to_target: solution
target_is_text: true
fewshot_delimiter: "\n###\n"
generation_kwargs: {until: ["###"], max_gen_toks: 400, do_sample: false}
process_results: !function worked_answers.score_boxes
reply_to_answer: !function lm_eval.answers.mathematics.stated_answer
metric_list: [{metric: exact_match}]
for_each:
  - subject: algebra
  - subject: counting_and_probability
  - subject: geometry
  - subject: intermediate_algebra
  - subject: number_theory
  - subject: prealgebra
  - subject: precalculus
