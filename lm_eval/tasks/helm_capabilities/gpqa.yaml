include: [_lettered.yaml, _made_up.yaml]
task: helm_capabilities_gpqa
task_alias: GPQA
dataset_path: Idavidrein/gpqa
dataset_name: gpqa_main
dataset_kwargs: {revision: 90b8e5be2b1d3d2dbfe016cdab47981150600c4a}
test_split: train
process_docs: !function scenarios.gpqa_questions
question_pool: gpqa
withhold_text: true
doc_to_text: !function {scenarios.lettered_question: {label: "({})"}}
