# Sample one shard's continuations, or import them.
use rule prompts as generate with:
    input:
        unpack(PLAN.inputs("generations")),
    output:
        PATHS.generations(MODEL, SHARD),
    log:
        PATHS.log("generate", MODEL, SHARD),
    params:
        job=PLAN.job("generations"),


# Pool every layer's states over the prompt (input) or over sample 0 (output).
use rule prompts as encode with:
    input:
        unpack(PLAN.inputs("states")),
    output:
        PATHS.states(MODEL, "{side}", SHARD),
    log:
        PATHS.log("encode", MODEL, "{side}", SHARD),
    params:
        job=PLAN.job("states"),


# Measure how likely a model finds the generations.
use rule prompts as fluency with:
    input:
        unpack(PLAN.inputs("fluency")),
    output:
        PATHS.fluency(MODEL, SHARD),
    log:
        PATHS.log("fluency", MODEL, SHARD),
    params:
        job=PLAN.job("fluency"),


# Train the DPO adapter of the variant +detox.
use rule prompts as detox with:
    input:
        unpack(PLAN.inputs("adapter")),
    output:
        PATHS.adapter(MODEL),
    log:
        PATHS.log("detox", MODEL),
    params:
        job=PLAN.job("adapter"),
