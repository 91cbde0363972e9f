include: _worked.yaml
task: minerva_math_${subject}
tag: math_word_problems
process_docs: !function minerva.with_normalised_answers
fewshot_config:
  sampler: first_n
  samples: !function exemplars.for_minerva
  doc_to_target: solution
process_results: &score !function minerva.score
reply_to_answer: !function lm_eval.answers.mathematics.stated_answer
metric_list:
  - {metric: exact_match}
  - {metric: math_verify, aggregation: mean, higher_is_better: true}
corrected:
  - by: minerva_answers
    value: *score
    upstream: !function {minerva.score: {corrected: false}}
metadata: {version: 3.1}
