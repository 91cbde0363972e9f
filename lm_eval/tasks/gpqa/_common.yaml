include: _about.yaml
for_each: [{subset: diamond}, {subset: extended}, {subset: main}]
dataset_path: Idavidrein/gpqa
dataset_name: gpqa_${subset}
training_split: train
validation_split: train
process_docs: !function options.shuffle
doc_to_target: answer
question_pool: gpqa  # the subsets lie one inside another, with other columns and orders of options
withhold_text: true  # its terms forbid showing the questions online
