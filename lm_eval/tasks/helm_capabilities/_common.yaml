about:
  benchmark: HELM Capabilities
  purpose: A scenario of HELM Capabilities
  source: https://crfm.stanford.edu/helm/capabilities/
  checked_on: a sample of real data
test_split: test
num_fewshot: 0
requires_chat: true
adaptation: {max_documents: 1000}
generation_kwargs: {until: [], max_gen_toks: 14096, do_sample: false}
metadata: {version: 2}
