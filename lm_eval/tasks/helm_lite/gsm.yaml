include: [_common.yaml, _gsm.yaml]
task: helm_lite_gsm
adaptation: {max_documents: 1000, chat_until: ["\nQ:"]}
