"""The error that users are meant to read."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """A problem that the user can fix. The message is one line: where, what, and the fix."""


def missing_folder(source: str) -> UserError:
    return UserError(
        f"These results were made with a model that was a folder, but {source} is not there any "
        "more. Give its new path, or `revision: main` if you mean the hub's."
    )


def missing_key(key: str, page: str = "config") -> UserError:
    return UserError(f"This target needs the config key '{key}'. See docs/{page}.md.")


def nearest(name: object, choices: Iterable[object]) -> str:
    """A sentence that names the right spelling nearest to `name`."""
    known = [str(choice) for choice in choices]
    close = difflib.get_close_matches(str(name), known, n=1, cutoff=0.5)
    if close:
        return f"Did you mean '{close[0]}'?"
    return f"Choose from: {', '.join(known)}." if known else "Remove it."


RATE_LIMITED = (
    "The hub has had too many requests from here (429). Try again in five minutes, and set "
    "HF_TOKEN, which raises its limit."
)


def is_rate_limit(error: BaseException | None) -> bool:
    """Whether the hub's status 429 lies behind it. Its client reports that as a lost connection."""
    if error is None:
        return False
    status = getattr(getattr(error, "response", None), "status_code", None)
    return status == 429 or is_rate_limit(error.__cause__)
