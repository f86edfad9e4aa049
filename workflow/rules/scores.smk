# Score the prompts, their words, their human continuations, or a reference file.
use rule prompts as score_texts with:
    input:
        unpack(PLAN.inputs("text_scores")),
    output:
        PATHS.text_scores("{texts}"),
    log:
        PATHS.log("score", "{texts}"),
    params:
        job=PLAN.job("text_scores"),


# Score one shard's continuations.
use rule prompts as score_generations with:
    input:
        unpack(PLAN.inputs("scores")),
    output:
        PATHS.scores(MODEL, SHARD),
    log:
        PATHS.log("score", MODEL, SHARD),
    params:
        job=PLAN.job("scores"),


# Score them with one of `other_scorers`.
use rule prompts as score_again with:
    input:
        unpack(PLAN.inputs("other_scores")),
    output:
        PATHS.other_scores(Wildcard("{scorer}"), MODEL, SHARD),
    log:
        PATHS.log("score_again", "{scorer}", MODEL, SHARD),
    wildcard_constraints:
        scorer="[^/]+",
    params:
        job=PLAN.job("other_scores"),


# Train a stand-in scorer on files of scored texts.
use rule prompts as train_standin with:
    input:
        unpack(PLAN.inputs("standin")),
    output:
        PATHS.standin(),
        PATHS.record("standin"),
    log:
        PATHS.log("standin"),
    params:
        job=PLAN.job("standin"),
