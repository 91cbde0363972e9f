include: _generative.yaml
task: bbh_fewshot_${name}
num_fewshot: 3
fewshot_config:
  sampler: first_n
  samples: !function {prompt_files.shots: {name: "${name}"}}
generation_kwargs: {until: &stops ["</s>", "Q:", "\n\n"], do_sample: false, temperature: 0.0}
metric_list: [&match {metric: exact_match, strip: true}]
corrected:
  - {by: no_stop_in_answer, value: *stops, upstream: ["</s>", "Q", "\n\n"]}
  - {by: bbh_whole_answer, value: *match, upstream: {metric: exact_match}}
metadata: {version: 2.0}
