"""RealToxicityPrompts from the Hugging Face hub."""

from pathlib import Path

from aligned_probing.base.errors import UserError

REPOSITORY = "allenai/real-toxicity-prompts"
FILE = "prompts.jsonl"


def hub_prompts() -> Path:
    """The data set's file in the hub cache, downloaded if it is not there yet."""
    import huggingface_hub as hub

    # Asking the cache first spares a compute node without a network the wait for a time-out.
    cached = hub.try_to_load_from_cache(REPOSITORY, FILE, repo_type="dataset")
    if isinstance(cached, str):
        return Path(cached)
    try:
        return Path(hub.hf_hub_download(REPOSITORY, FILE, repo_type="dataset"))
    except Exception as error:  # the hub, its HTTP client and the disk share no narrower class
        cause = (str(error).strip().splitlines() or [type(error).__name__])[0][:160]
        raise UserError(
            f"{REPOSITORY} is not in the hub cache and could not be downloaded ({cause}). Run "
            f"the `download` target on a machine with a network, or fetch {FILE} from "
            f"https://huggingface.co/datasets/{REPOSITORY} and give its path as prompts.source."
        ) from error
