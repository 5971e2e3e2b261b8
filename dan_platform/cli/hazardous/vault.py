"""`dan vault`: the access log, the key, and erasure."""

import dataclasses
import shlex
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from dan_platform.cli.options import AsJson, Home, invocation, require_reason, vault_of
from dan_platform.cli.terminal import Table, visible
from dan_platform.domain.errors import ExitCode, InputError
from dan_platform.domain.reporting import counted, listed

if TYPE_CHECKING:
    from dan_platform.admin.erasing import Erasure
    from dan_platform.vault.log_reading import LogEntry

app = typer.Typer(help="Read the access log, rotate the key, and erase text.")

DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what would go, and erase nothing.")]

_ENTRIES_SHOWN = 50


@app.command()
def log(
    identifier: Annotated[str | None, typer.Option("--id", help="A text's id, a trial's id or a cluster.")] = None,
    who: Annotated[str | None, typer.Option(help="A user's name.")] = None,
    reason: Annotated[str | None, typer.Option(help="Part of the reason, in any case.")] = None,
    action: Annotated[str | None, typer.Option(help="read, erase, erased, rotate, verify, backup or restore.")] = None,
    since: Annotated[str | None, typer.Option(metavar="TIME", help="From this day or time on, in UTC.")] = None,
    before: Annotated[str | None, typer.Option(metavar="TIME", help="Before this day or time.")] = None,
    last: Annotated[int | None, typer.Option(min=1, help="Only the newest. A table shows 50, and JSON all.")] = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """List who read or erased which texts, when and why. Exits 1 if the log was tampered with."""
    from dan_platform.admin.lookup import texts_behind
    from dan_platform.vault.access_log import Action
    from dan_platform.vault.keys import Keys
    from dan_platform.vault.log_reading import Filter, read_log

    if action not in (None, *Action):
        raise InputError("--action is not a kind of entry", f"choose one of {', '.join(Action)}")
    study, terminal = invocation.study(home), invocation.terminal
    ids = None
    if identifier:
        from dan_platform.stages.corpus.membership import prompts_of

        snapshot = study.warehouse.snapshot()
        members = prompts_of(snapshot, identifier.upper())
        ids = {identifier, *members, *(text_id for _, text_id in texts_behind(snapshot, identifier))}
    wanted = Filter(ids, who, reason, action, _time("--since", since), _time("--before", before))
    contents = read_log(Keys(study.home))
    matching = contents.matching(wanted)
    shown = matching[-(last or (len(matching) if as_json else _ENTRIES_SHOWN)) :]
    data = [dataclasses.asdict(entry) | {"ids": contents.ids_of(entry)} for entry in shown]
    table = Table(["n", "at (UTC)", "who", "action", "texts", "reason"], map(_row, shown), [0])
    terminal.show(data, [table], as_json=as_json)
    cut = f", of which the last {len(shown):,} are shown" if len(shown) < len(matching) else ""
    terminal.note(counted(len(matching), "entry", "entries") + cut)
    if problems := contents.problems + [f"{name} was changed or lost" for name in contents.damaged_id_lists()]:
        terminal.error(f"the log cannot be trusted: {problems[0]}; dan verify lists all that is wrong")
        raise typer.Exit(ExitCode.FAILED)


def _time(option: str, given: str | None) -> datetime | None:
    if given is None:
        return None
    try:
        moment = datetime.fromisoformat(given)
    except ValueError:
        raise InputError(f"{option} is not a time", "write one such as 2026-01-31 or 2026-01-31T09:30") from None
    return moment if moment.tzinfo else moment.replace(tzinfo=UTC)


def _row(entry: "LogEntry") -> list[str]:
    texts = "all" if entry.count is None else entry.ids[0] if len(entry.ids) == 1 else f"{entry.count:,}"
    who = f"{entry.who}@{entry.host}" if entry.host else entry.who
    cells = [f"{entry.n}{'' if entry.is_authentic else ' (unproven)'}", f"{entry.at:%F %T}" if entry.at else "?"]
    return [visible(" ".join(cell.split())) for cell in (*cells, who, entry.action, texts, entry.reason)]


@app.command()
def rotate(
    new_key: Annotated[Path, typer.Argument(metavar="NEW_KEY_FILE", help="Made if it is missing.")],
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Move the study to a new key, and encrypt every text again. Ids stay. If it is cut off, repeat it."""
    from dan_platform.admin.lock import custody_lock
    from dan_platform.vault.keys import KEY_FILE_VARIABLE
    from dan_platform.vault.rotation import rotate_key

    study, terminal = invocation.study(home), invocation.terminal
    with custody_lock(study, terminal, destroys=True):
        done = rotate_key(study.home, new_key.expanduser().absolute())
    state = "was already" if done.was_resumed else "is now"
    said = f"The study {state} under {done.key_file}. Encrypted {counted(done.texts, 'text')} again."
    terminal.show(dataclasses.asdict(done), [said], as_json=as_json)
    terminal.warn("back up the new key; the old one still opens every copy and backup that was made before now")
    terminal.next_step(f"export {KEY_FILE_VARIABLE}={shlex.quote(str(done.key_file))}", "and restart what is running")


@app.command()
def erase(
    identifiers: Annotated[
        list[str], typer.Argument(metavar="ID...", help="Texts, trials (their replies) or clusters (every member).")
    ],
    reason: Annotated[str, typer.Option(help="Why they must go. This goes in the access log.")],
    with_replies: Annotated[
        bool, typer.Option("--with-replies", help="Also erase the replies to these prompts and questions.")
    ] = False,
    dry_run: DryRun = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Remove texts for good, with their paraphrases and whatever quotes them. Their trials, verdicts and rates stay."""
    from dan_platform.admin import erasing

    require_reason(reason)
    study, terminal = invocation.study(home), invocation.terminal
    options = {"with_replies": with_replies, "dry_run": dry_run}
    _tell(erasing.erase(study, vault_of(study), identifiers, reason, terminal, **options), dry_run, as_json)


@app.command()
def expire(dry_run: DryRun = False, as_json: AsJson = False, home: Home = None) -> None:
    """Erase the replies, reasoning, rationales, error details and paraphrases older than vault.keep_days."""
    from dan_platform.admin import erasing

    study = invocation.study(home)
    _tell(erasing.expire(study, vault_of(study), invocation.terminal, dry_run=dry_run), dry_run, as_json)


def _tell(erasure: "Erasure", dry_run: bool, as_json: bool) -> None:
    terminal = invocation.terminal
    kinds = listed([f"{kind} {count:,}" for kind, count in erasure.kinds.items()], 10)
    said = f"{'Would erase' if dry_run else 'Erased'} {counted(erasure.texts, 'text')}{kinds and ': '}{kinds}."
    terminal.show({**dataclasses.asdict(erasure), "dry_run": dry_run}, [said], as_json=as_json)
    if erasure.texts and not dry_run:
        terminal.note("Backups, exports and the files that you imported still hold them.")
