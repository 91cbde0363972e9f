include: [_common.yaml, ../helm_lite/_math.yaml]
task: helm_classic_math_${subject}
adaptation: {max_documents: 1000, trials: 3, chat_until: ["\nProblem:"]}
