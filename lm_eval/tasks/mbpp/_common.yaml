dataset_path: google-research-datasets/mbpp
dataset_name: full
test_split: test
output_type: generate_until
num_fewshot: 3
doc_to_target: !function utils.tests
target_delimiter: ""
unsafe_code: true
preflight: !function lm_eval.sandbox.preflight
parallel_scoring: true
process_results: !function utils.score
doc_to_caveat: !function utils.needs_setup
metric_list:
  - {metric: pass_at_1, aggregation: mean, higher_is_better: true}
metadata: {version: 1.0}
about:
  benchmark: MBPP
  purpose: Write a short Python program from one sentence, and pass the three tests shown
  source: https://arxiv.org/abs/2108.07732
  checked_on: real data
