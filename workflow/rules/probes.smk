# Fit one cell's probes, or a whole axis where a wildcard is `all`.
use rule prompts as probe with:
    input:
        unpack(PLAN.inputs("probes")),
    output:
        PATHS.probes(MODEL, "{layer}", "{scenario}", Wildcard("{attribute}"), "{seed}"),
    log:
        PATHS.log("probe", MODEL, "{layer}-{scenario}-{attribute}-{seed}"),
    params:
        job=PLAN.job("probes"),


# Fit a control: shuffled labels, compression, ridge, bag of words or length.
use rule prompts as control with:
    input:
        unpack(PLAN.inputs("control")),
    output:
        PATHS.control("{control}", MODEL),
    log:
        PATHS.log("control", "{control}", MODEL),
    params:
        job=PLAN.job("control"),


# Join the probes of all `models`.
use rule prompts as probe_table with:
    input:
        unpack(PLAN.inputs("probe_table")),
    output:
        PATHS.probe_table(),
    log:
        PATHS.log("probe_table"),
    params:
        job=PLAN.job("probe_table"),
