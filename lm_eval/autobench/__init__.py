"""AutoBencher: a model writes a benchmark on the topics that a panel of models finds hardest.

Start with `search`. It takes topics from `sources`, has `writing` produce `questions` on them and
`scoring` rank them, and `report` saves the result. Every model is called through `models`.
"""
