include: [_common.yaml, _math.yaml]
task: helm_lite_math_${subject}
adaptation:
  max_documents: 1000
  chat_instruction: Wrap the final answer with the \boxed{} command.
  chat_until: ["\nProblem:"]
