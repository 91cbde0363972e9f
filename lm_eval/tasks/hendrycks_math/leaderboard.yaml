include: _worked.yaml
task: leaderboard_math_${subject.replace("precalc", "precalculus")}_hard
dataset_path: DigitalLearningGmbH/MATH-lighteval
process_docs: !function problems.hardest
fewshot_config:
  sampler: first_n
  samples: !function exemplars.for_leaderboard
  doc_to_target: solution
generation_kwargs: {until: ["Problem:"], max_gen_toks: 1024, do_sample: false, temperature: 0.0}
process_results: &score !function minerva.score_for_leaderboard
reply_to_answer: !function lm_eval.answers.mathematics.stated_answer
metric_list:
  - {metric: exact_match}
  - {metric: exact_match_original, aggregation: mean, higher_is_better: true}
corrected:
  - by: minerva_answers
    value: *score
    upstream: !function {minerva.score_for_leaderboard: {corrected: false}}
metadata: {version: 3.0}
