include: _about.yaml
task: agieval_${exam.replace("-", "_")}
dataset_path: hails/agieval-${exam}
test_split: test
output_type: generate_until
doc_to_text: query
doc_to_target: "{{ answer }}"
generation_kwargs: {until: ["Q:"], max_gen_toks: 32, do_sample: false, temperature: 0.0}
process_results: &score !function cloze.score
metric_list: [{metric: acc, aggregation: mean, higher_is_better: true}]
corrected: [{by: agieval_whole_answer, value: *score, upstream: !function cloze.score_last_digits}]
metadata: {version: 1.0}
for_each: [{exam: gaokao-mathcloze}, {exam: math}]
