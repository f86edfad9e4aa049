# aligned-probing: prompts -> generations -> scores and states -> probes -> figures and report.


include: "workflow/rules/common.smk"


report: "workflow/report/workflow.rst"


rule all:
    """The report on `models`; for toxicity, with the paper's core tables and figures."""
    input:
        PLAN.targets(),


rule everything:
    """Also the controls, the interventions and the case studies."""
    input:
        PLAN.targets(everything=True),


include: "workflow/rules/download.smk"
include: "workflow/rules/prompts.smk"
include: "workflow/rules/models.smk"
include: "workflow/rules/scores.smk"
include: "workflow/rules/probes.smk"
include: "workflow/rules/steering.smk"
include: "workflow/rules/token_studies.smk"
include: "workflow/rules/figures.smk"
