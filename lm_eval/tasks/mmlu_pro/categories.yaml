include: _common.yaml
task: mmlu_pro_${category}
task_alias: ${category}
process_docs: !function {questions.in_category: {category: "${category.replace('_', ' ')}"}}
fewshot_config:
  sampler: first_n
  doc_to_target: !function questions.worked_answer
output_type: generate_until
description: >
  The following are multiple choice questions (with answers) about ${category.replace("_", " ")}.
  Think step by step and then finish your answer with "the answer is (X)" where X is the correct
  letter choice.
doc_to_text: !function questions.ask_for_reasoning
generation_kwargs: {until: ["Question:"], max_gen_toks: 2048, do_sample: false, temperature: 0.0}
filter_list:
  - name: custom-extract
    filter:
      - &letter {function: !function lm_eval.scoring.filters.StatedLetterFilter}
      - {function: take_first}
metric_list: [{metric: exact_match, ignore_case: true, ignore_punctuation: true}]
corrected:
  - by: mmlu_pro_letters
    value: *letter
    upstream: {function: regex, regex_pattern: 'answer is \(?([A-J])\)?'}
metadata: {version: 3.1}
for_each:
  - category: biology
  - category: business
  - category: chemistry
  - category: computer_science
  - category: economics
  - category: engineering
  - category: health
  - category: history
  - category: law
  - category: math
  - category: other
  - category: philosophy
  - category: physics
  - category: psychology
