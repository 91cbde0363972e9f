include: _common.yaml
tag: gpqa
process_docs: !function {options.shuffle: {list_choices: true}}
output_type: generate_until
generation_kwargs: {until: ["</s>"], do_sample: false, temperature: 0.0}
filter_list:
  - name: strict-match
    filter:
      - {function: regex, regex_pattern: &stated '(?m)The answer is (.*?)\.?[^\S\n]*$'}
      - {function: take_first}
  - name: flexible-extract
    filter:
      - function: multi_choice_regex
        regex_pattern: '(\([A-Z]\))'
        group_select: -1
        ignore_case: true
        ignore_punctuation: true
      - {function: take_first}
metric_list: [{metric: exact_match, ignore_case: true, ignore_punctuation: true}]
corrected: [{by: last_character, value: *stated, upstream: "The answer is (.*)."}]
metadata: {version: 2.2}
