"""Gathered into messages.py."""

INFO: dict[str, str] = {}
WARNINGS: dict[str, str] = {
    # The engine
    "fast_path_off": "The fast path is off: {reason}",
    "speed_up_left_out": "The run goes on more slowly, without {name}: {reason}",
    # Scoring and the sandbox
    "metric_not_applicable": "a {output_type} task has no {metric}",
    "several_numbers_in_reference": (
        "the reference holds several numbers, and numeric_match reads only the last"
    ),
    "program_limit_reached": "a program failed by reaching its limit on time, memory or output",
    "program_limits_unenforced": "This system can't limit the code's {limits}",
}
