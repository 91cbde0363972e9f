doc_to_text: "Write a solution to the following problem and make sure that it passes the tests:\n\
  ```python\n{{prompt}}\n```\n"
gen_prefix: "Here is the completed function:\n```python\n{{prompt}}\n"
filter_list:
  - name: create_test
    filter:
      - {function: custom, filter_fn: &extract !function utils.complete_or_whole_functions}
corrected:
  - {by: humaneval_whole_code, value: *extract, upstream: !function utils.complete_fenced_functions}
  - by: no_stop_in_answer
    value: ["\n```\n\n"]
    upstream: ["\nclass", "\ndef", "\n#", "\nif", "\nprint"]
