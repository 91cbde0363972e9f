include: _generative.yaml
task: bbh_cot_fewshot_${name}
num_fewshot: 3
fewshot_config:
  sampler: first_n
  samples: !function {prompt_files.shots: {name: "${name}", with_reasoning: true}}
doc_to_text: "Q: {{input}}\nA: Let's think step by step.\n"
target_delimiter: ""
generation_kwargs:
  until: &stops ["</s>", "Q:", "\n\n"]
  max_gen_toks: 1024
  do_sample: false
  temperature: 0.0
filter_list:
  - name: get-answer
    filter:
      - {function: regex, regex_pattern: &stated '(?m)the answer is (.*?)\.?[^\S\n]*$'}
      - {function: take_first}
metric_list: [{metric: exact_match}]
corrected:
  - {by: no_stop_in_answer, value: *stops, upstream: ["</s>", "Q", "\n\n"]}
  - {by: last_character, value: *stated, upstream: "the answer is (.*)."}
metadata: {version: 4.0}
