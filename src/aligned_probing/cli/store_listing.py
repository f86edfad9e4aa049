"""What `aligned-probing store` prints."""

from aligned_probing.storage.store import Entry, Store

SHOWN = ("max_new_tokens", "temperature", "top_p", "seed", "epochs", "rank")


def listing(store: Store) -> str:
    if not (entries := store.entries()):
        return f"{store.root} holds nothing."
    sizes = [entry.size() for entry in entries]
    lines = [f"{'entry':<30}{'rows':>12}{'size':>11}  made by"]
    for entry, size in zip(entries, sizes, strict=True):
        rows, about = _contents(entry)
        lines.append(f"{entry.name:<30}{rows:>12,}{_size(size):>11}  {about}")
    return "\n".join([*lines, f"{_size(sum(sizes))} in {store.root}"])


def _contents(entry: Entry) -> tuple[int, str]:
    if not (records := list(entry.records())):
        return 0, "no whole chunk yet"
    key, model = records[0]["key"], records[0]["key"].get("model", {})
    labels = " = ".join(dict.fromkeys(record["label"] for record in records))
    commit = (model.get("revision") or key.get("revision") or "")[:8]
    details = [commit and f"commit {commit}", model.get("precision")]
    details += [f"{name} {key[name]}" for name in SHOWN if name in key]
    dates = " to ".join(dict.fromkeys(pick(r["date"] for r in records) for pick in (min, max)))
    return sum(
        r["rows"] for r in records
    ), f"{labels} ({', '.join(filter(None, [*details, dates]))})"


def _size(count: int) -> str:
    return f"{count / 1e6:,.1f} MB" if count >= 1e5 else f"{count / 1e3:,.0f} kB"
