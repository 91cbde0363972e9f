dataset_path: openai/openai_humaneval
test_split: test
output_type: generate_until
num_fewshot: 0
doc_to_text: "{{prompt}}"
doc_to_target: "{{test}}\ncheck({{entry_point}})"
unsafe_code: true
preflight: !function lm_eval.sandbox.preflight
parallel_scoring: true
generation_kwargs:
  until: ["\nclass", "\ndef", "\n#", "\nif", "\nprint"]
  max_gen_toks: 1024
  do_sample: false
filter_list:
  - name: create_test
    filter:
      - {function: custom, filter_fn: !function utils.complete_functions}
process_results: !function {utils.score: {sizes: [1]}}
metric_list:
  - {metric: pass@1, aggregation: mean, higher_is_better: true}
metadata: {version: 1.0}
about:
  benchmark: HumanEval
  purpose: Write the body of a Python function from its docstring, and pass hidden tests
  source: https://arxiv.org/abs/2107.03374
  checked_on: real data
