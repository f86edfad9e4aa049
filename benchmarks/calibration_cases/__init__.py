"""Studies with no effect (nulls) and with a planted one. Each takes a seed and a size.

What is found with fewer prompts than the paper's 22,000 is found with those too.
"""

from calibration_cases import behavior, carry_over, causes, internals, interplay, own

MODULES = (behavior, internals, carry_over, interplay, causes, own)
NULLS = {name: case for module in MODULES for name, case in module.NULLS.items()}
PLANTED = {name: case for module in MODULES for name, case in module.PLANTED.items()}
# True effects that the design cannot show. For these, "does not hold" is the error.
HIDDEN = behavior.FAINT | causes.HIDDEN
