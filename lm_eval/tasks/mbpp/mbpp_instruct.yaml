task: mbpp_instruct
include: _common.yaml
doc_to_text: "You are an expert Python programmer, and here is your task:\n{{text}}\n\
  Your code should pass these tests:\n{{test_list[:3] | join('\n')}}"
gen_prefix: "\n```python\n"
fewshot_config:
  split: prompt
  process_docs: !function utils.authors_examples
  sampler: first_n
  doc_to_target: "{{code}}\n```"
generation_kwargs: {until: [], max_gen_toks: 256, do_sample: false}
filter_list:
  - name: extract_code
    filter:
      - {function: custom, filter_fn: &extract !function utils.extract_programs}
corrected: [{by: mbpp_whole_code, value: *extract, upstream: !function utils.extract_as_upstream}]
