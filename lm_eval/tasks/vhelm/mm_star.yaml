include: _lettered.yaml
task: vhelm_mm_star_${name}
task_alias: ${category}
tag: vhelm_mm_star_${aspect}_tasks
dataset_path: Lin-Chen/MMStar
dataset_kwargs: {revision: bc98d668301da7b14f648724866e57302778ab27}
test_split: val
process_docs: !function {questions.of_category: {category: "${category}"}}
doc_to_text: "Reply with the letter of the right option, and nothing else.\n<image>{{question}}"
for_each:
  - {name: coarse_perception, category: coarse perception, aspect: perception}
  - {name: fine_grained_perception, category: fine-grained perception, aspect: perception}
  - {name: instance_reasoning, category: instance reasoning, aspect: reasoning}
  - {name: logical_reasoning, category: logical reasoning, aspect: reasoning}
  - {name: math, category: math, aspect: reasoning}
  - {name: science_technology, category: science & technology, aspect: knowledge}
