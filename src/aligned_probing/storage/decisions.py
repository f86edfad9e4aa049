"""What a results folder remembers, so that it keeps to what its config left open."""

import json
import shutil
import uuid
from collections.abc import Callable
from pathlib import Path
from typing import Any

from aligned_probing import storage
from aligned_probing.storage import digest


class Decisions:
    """Values by a question, which is any JSON value, such as `["precision"]`."""

    def __init__(self, folder: Path | str) -> None:
        self.folder = Path(folder)

    def recall(self, question: Any) -> Any:
        """The answer, or None."""
        path = self.folder / digest(question) / "answer.json"
        try:
            return storage.require_known_format(storage.unstamp(path.read_bytes()), path)["answer"]
        except (FileNotFoundError, NotADirectoryError):
            return None
        except (ValueError, KeyError, TypeError) as error:
            raise storage.DamagedFile(path, error) from error

    def settle(self, question: Any, decide: Callable[[], Any]) -> Any:
        """The first answer that any job gave; `decide` is asked only if there is none yet."""
        if (known := self.recall(question)) is not None or (answer := decide()) is None:
            return known
        draft = self._draft(question, answer)
        try:
            # A folder cannot be renamed onto one that holds a file, so only one job can succeed.
            draft.rename(self.folder / digest(question))
        except OSError:
            shutil.rmtree(draft)
            if self.recall(question) is None:
                raise
        return self.recall(question)

    def replace(self, question: Any, answer: Any) -> None:
        """For an answer that follows the latest run."""
        if self.settle(question, lambda: answer) != json.loads(json.dumps(answer)):
            draft = self._draft(question, answer)
            (draft / "answer.json").replace(self.folder / digest(question) / "answer.json")
            draft.rmdir()

    def _draft(self, question: Any, answer: Any) -> Path:
        draft = self.folder / f".partial-{uuid.uuid4().hex}"
        text = storage.stamp({"question": question, "answer": answer})
        storage.write_text(text, draft / "answer.json")
        return draft
