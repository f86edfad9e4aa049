"""Running a causal language model: sampling, pooled states, likelihoods and DPO."""
