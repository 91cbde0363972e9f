task: gsm8k_cot
tag: chain_of_thought
about:
  benchmark: GSM8K
  purpose: Grade-school word problems, after eight worked examples
  source: https://arxiv.org/abs/2201.11903
  checked_on: real data
dataset_path: openai/gsm8k
dataset_name: main
test_split: test
num_fewshot: 8
fewshot_config:
  sampler: first_n
  samples: !function utils.worked_examples
  doc_to_target: "{{ target }}"
output_type: generate_until
doc_to_text: "Q: {{ question }}\nA:"
doc_to_target: '{{ answer.rpartition("####")[2].strip() }}'
generation_kwargs:
  until: ["Q:", </s>, <|im_end|>]
  do_sample: false
filter_list:
  - name: strict-match
    filter:
      - {function: regex, regex_pattern: &stated "The answer is (-?[0-9.,]*[0-9])"}
      - function: take_first
  - name: flexible-extract
    filter:
      - {function: last_number}
      - function: take_first
metric_list:
  - metric: exact_match
    ignore_case: true
    regexes_to_ignore: [",", '\$', "(?s).*#### ", '\.$']
corrected:
  - by: gsm8k_numbers
    value: {function: last_number}
    upstream: {function: regex, regex_pattern: "(-?[$0-9.,]{2,})|(-?[0-9]+)", group_select: -1}
  - {by: last_character, value: *stated, upstream: "The answer is (-?[0-9.,]+)."}
metadata: {version: 3.0}
