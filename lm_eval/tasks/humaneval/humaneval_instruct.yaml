task: humaneval_instruct
include: [_common.yaml, _instruct.yaml]
generation_kwargs: {until: ["\n```\n\n"], max_gen_toks: 1024, do_sample: false}
metadata: {version: 4.0}
