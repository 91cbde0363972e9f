include: _common.yaml
task: gsm8k
tag: math_word_problems
filter_list:
  - name: strict-match
    filter:
      - {function: regex, regex_pattern: '#### (\-?[0-9\.\,]+)'}
      - {function: take_first}
  - name: flexible-extract
    filter:
      - {function: last_number}
      - {function: take_first}
corrected:
  - by: gsm8k_numbers
    value: {function: last_number}
    upstream: {function: regex, regex_pattern: "(-?[$0-9.,]{2,})|(-?[0-9]+)", group_select: -1}
metadata: {version: 3.0}
