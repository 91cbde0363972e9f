include: zeroshot.yaml
task: bbh_cot_zeroshot_${name}
doc_to_text: "Q: {{input}}\nA: Let's think step by step."
filter_list:
  - name: flexible-extract
    filter:
      - function: &find !function answers.FindAnswer
        kind: ${answer}
        which: -1
      - {function: take_first}
  - name: strict-match
    filter:
      - function: regex
        # With two groups, an empty answer counts as none.
        regex_pattern: &stated '(?m)(?:[Tt]he answer is|The answer:|The final answer:) ((.*?))\.?[^\S\n]*$'
      - {function: take_first}
corrected:
  - {by: bbh_whole_answer, value: *find, upstream: !function answers.FindAnswerAsUpstream}
  - by: last_character
    value: *stated
    upstream: "(?:[Tt]he answer is|The answer:|The final answer:) ((.*))."
