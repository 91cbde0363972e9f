task: humaneval_64_instruct
include: [_common.yaml, _64_draws.yaml, _instruct.yaml]
generation_kwargs:
  until: ["\n```\n\n"]
  max_gen_toks: 1024
  do_sample: true
  temperature: 0.2
  top_p: 0.95
metadata: {version: 3.0}
