"""Finds the text, date, label and id columns among a file's column names."""

import re
from collections.abc import Sequence

from tempflax.data.scan import ReadOptions, Scan, shown

# For each role, tiers of names; a later tier counts only if the earlier ones match nothing.
USUAL_NAMES = {
    "text": (
        "text full_text pp_text content body tweet tweet_text message sentence review review_text"
        " comment comment_text selftext",
        "raw_content post post_text texts tweets document abstract",
        "title headline",
    ),
    "date": (
        "date created_at created_utc timestamp datetime created_date date_created published_at"
        " posted_at tweet_created tweet_date post_date review_date publication_date",
        "created published posted created_time creation_date published_date publish_date"
        " timestamp_ms unix_review_time date_utc dates",
        "year year_month",
        "time month day",
    ),
    "label": (
        "label distant_label gold_label sentiment class target polarity",
        "labels category",
        "topic rating stars",
    ),
    "id": ("id_str", "id", "tweet_id", "post_id status_id review_id comment_id"),
}


def _plain(name: str) -> str:
    """Makes `Created At`, `createdAt` and `created_at (UTC)` one name."""
    return re.sub(r"\(.*\)|[\W_]", "", name[:100].casefold())


_TIERS = {
    role: [{_plain(name) for name in tier.split()} for tier in tiers]
    for role, tiers in USUAL_NAMES.items()
}


def flag_value(options: ReadOptions, role: str) -> str | None:
    value = getattr(options, f"{role}_column", None)
    return None if value in (None, "") else str(value)


def named(names: Sequence[str], role: str, options: ReadOptions, parent: str = "") -> list[int]:
    """The positions of the names that fit a role: the flag's name, or else the usual ones.

    A nested name counts only under `parent`, so `user.created_at` never dates a post.
    """
    wanted = flag_value(options, role)
    if wanted is not None:
        exact = [i for i, name in enumerate(names) if name == wanted]
        loose = _plain(wanted) or None
        return exact or [i for i, name in enumerate(names) if _plain(name) == loose]
    for prefix in dict.fromkeys((parent, "")):
        plain = [_plain(n.removeprefix(prefix)) if n.startswith(prefix) else "" for n in names]
        for tier in _TIERS[role]:
            if found := [i for i, name in enumerate(plain) if name in tier]:
                # Twitter's `text` is its `full_text` cut short, not a rival.
                if sorted(plain[i] for i in found) == ["fulltext", "text"]:
                    return [plain.index("fulltext")]
                return found
    return []


def choose_columns(names: Sequence[str], scan: Scan, headerless: bool = False) -> dict[str, int]:
    """Maps each role that the file has to a position, and notes the choice in the layout."""
    known = [""] * len(names) if headerless else names
    chosen: dict[str, int] = {}
    problems = []
    parent = _wrapper(known)
    for role in ("text", "date", "label", "id"):
        if role == "label" and scan.labels == "ignored":
            continue
        wanted = flag_value(scan.options, role)
        found = named(known, role, scan.options, parent)
        if wanted is None:
            taken = {*chosen.values(), *_flagged(known, scan.options)}
            found = [i for i in found if i not in taken]
        elif not found and wanted.isdecimal() and int(wanted) < len(names):
            found = [int(wanted)]
        if len(found) == 1 or (found and role == "id"):
            chosen[role] = found[0]
            if role == "text" and "." in known[found[0]]:
                parent = known[found[0]].rpartition(".")[0] + "."
        elif found:
            rivals = " and ".join(shown(names[i]) for i in found[:5])
            problems.append(f"{rivals} could each be the {role} (choose with --{role}_column)")
        elif wanted is not None:
            problems.append(f"there is no column {wanted!r}, which --{role}_column asks for")
        elif role in ("text", "date") or (role == "label" and scan.labels == "required"):
            problems.append(f"found no {role} column (name it with --{role}_column)")
    if len(set(chosen.values())) < len(chosen):
        problems.append("two of --text_column, --date_column and --label_column are one column")
    if problems:
        raise scan.error(_explain(problems, names, headerless))
    for role, position in chosen.items():
        setattr(scan.layout, f"{role}_column", known[position].strip() or str(position))
    return chosen


def _flagged(names: Sequence[str], options: ReadOptions) -> list[int]:
    """The columns that flags claim, which no other role may take by its usual name."""
    positions = []
    for role in ("text", "date", "label"):
        if wanted := flag_value(options, role):
            by_position = [int(wanted)] if wanted.isdecimal() else []
            positions += named(names, role, options) or by_position
    return positions


def _wrapper(names: Sequence[str]) -> str:
    """`tweet.` for records like {"tweet": {"text": ...}}, whose only text is one level down."""
    if named([name for name in names if "." not in name], "text", ReadOptions()):
        return ""
    nested = (name.split(".") for name in names if name.count(".") == 1)
    parents = {parent for parent, leaf in nested if _plain(leaf) in _TIERS["text"][0]}
    return f"{parents.pop()}." if len(parents) == 1 else ""


def _explain(problems: list[str], names: Sequence[str], headerless: bool) -> str:
    listing = ", ".join(f"{i} {shown(name)}" for i, name in enumerate(names[:40]))
    if len(names) > 40:
        listing += f" and {len(names) - 40} more"
    if headerless:
        return (
            f"{'; '.join(problems)}. No row looks like a header, so give --text_column, "
            f"--date_column and any --label_column as positions. The first row is: {listing}."
        )
    return f"{'; '.join(problems)}. The columns, by position and name, are: {listing}."
