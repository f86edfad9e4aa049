"""One module a task. Each has a function `plan`, from a study and a rule's wildcards to a `Stage`.

Planning imports these modules, so they import torch and matplotlib only when they run.
"""
