group: helm_capabilities
task:
  - helm_capabilities_mmlu_pro
  - helm_capabilities_gpqa
  - helm_capabilities_ifeval
  - helm_capabilities_wildbench
  - helm_capabilities_omni_math
ranked_by: mean_score
about:
  benchmark: HELM Capabilities
  purpose: Knowledge, reasoning, instructions, dialogue and mathematics; two are scored by a jury
  source: https://crfm.stanford.edu/helm/capabilities/
  checked_on: a sample of real data
metadata: {version: 2}
