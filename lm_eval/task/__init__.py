"""Tasks: finding and selecting them, building their prompts, and scoring their replies."""
