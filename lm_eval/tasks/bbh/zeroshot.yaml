include: _generative.yaml
task: bbh_zeroshot_${name}
num_fewshot: 0
generation_kwargs: {until: ["</s>", "Q:", "<|im_end|>"], do_sample: false, temperature: 0.0}
filter_list:
  - name: strict-match
    filter: &whole [{function: remove_whitespace}, {function: take_first}]
  - name: flexible-extract
    filter:
      - function: &find !function answers.FindAnswer
        kind: ${answer}
        which: 0
      - {function: take_first}
metric_list:
  - metric: exact_match
    ignore_case: true
    regexes_to_ignore: ['\.$', '[,\\\n"]']
corrected:
  - {by: bbh_whole_answer, value: *find, upstream: !function answers.FindAnswerAsUpstream}
  - {by: bbh_whole_answer, value: *whole, upstream: [{function: take_first}]}
metadata: {version: 3.0}
