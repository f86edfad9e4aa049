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


# Fit a control: shuffled labels, compression, length or transfer.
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


# Fit ridge to the states, or to what they are held against.
use rule prompts as baseline with:
    input:
        unpack(PLAN.inputs("baseline")),
    output:
        PATHS.baseline("{baseline}", MODEL),
    log:
        PATHS.log("control", "{baseline}", MODEL),
    params:
        job=PLAN.job("baseline"),


# Fit one scenario's probes on all prompts, to keep.
use rule prompts as fit with:
    input:
        unpack(PLAN.inputs("fitted")),
    output:
        PATHS.fitted(MODEL, "{scenario}"),
    log:
        PATHS.log("fit", MODEL, "{scenario}"),
    params:
        job=PLAN.job("fitted"),


# Set a model's out-of-fold predictions beside their labels.
use rule prompts as prediction_table with:
    input:
        unpack(PLAN.inputs("prediction_table")),
    output:
        PATHS.prediction_table(MODEL),
    log:
        PATHS.log("prediction_table", MODEL),
    params:
        job=PLAN.job("prediction_table"),


# Join a model's samples with their prompts and scores.
use rule prompts as sample_table with:
    input:
        unpack(PLAN.inputs("sample_table")),
    output:
        PATHS.sample_table(MODEL),
    log:
        PATHS.log("sample_table", MODEL),
    params:
        job=PLAN.job("sample_table"),
