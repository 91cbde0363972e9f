include: [_common.yaml, ../helm_lite/_gsm.yaml]
task: helm_classic_gsm
adaptation: {max_documents: 1000, trials: 3, chat_until: ["\nQ:"]}
