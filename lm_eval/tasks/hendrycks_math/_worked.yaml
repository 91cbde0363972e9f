include: _common.yaml
num_fewshot: 4
doc_to_text: "Problem:\n{{problem}}\n\nSolution:"
preflight: !function lm_eval.answers.mathematics.check_packages
parallel_scoring: true
