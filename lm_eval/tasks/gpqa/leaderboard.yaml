include: _common.yaml
task: leaderboard_gpqa_${subset}
process_docs: !function {options.shuffle: {drop_brackets: true}}
num_fewshot: 0
output_type: multiple_choice
doc_to_text: !function {options.ask: {ending: "Answer: "}}
doc_to_choice: [(A), (B), (C), (D)]
doc_to_caveat: !function options.has_brackets
metric_list: [{metric: acc_norm}]
metadata: {version: 1.0}
