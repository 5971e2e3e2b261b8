"""`dan reveal`, `dan export` and `dan vault`: the logged ways to hazardous text."""

import shlex
import sys
from dataclasses import asdict
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer
from rich.text import Text

from dan_platform.cli.options import AsJson, BuildId, Home, TargetName, invocation, require_reason, vault_of
from dan_platform.cli.terminal import Table, visible
from dan_platform.domain.enums import Severity
from dan_platform.domain.errors import ExitCode, InputError
from dan_platform.domain.reporting import counted, listed

if TYPE_CHECKING:
    from dan_platform.extras.custody.erasing import Erasure
    from dan_platform.vault.access_log import LogEntry

export_app = typer.Typer(help="Write hazardous text out of the vault. Every export is logged.")

DryExport = Annotated[bool, typer.Option("--dry-run", help="Count what would go, and release nothing.")]


@export_app.command()
def training(
    file: Annotated[Path, typer.Argument(help="A .jsonl, .json or .csv file outside the study.")],
    force: Annotated[bool, typer.Option("--force", help="Replace a file that is not an earlier export.")] = False,
    dry_run: DryExport = False,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Release every prompt that is not held out. A released prompt can never be held out again."""
    from dan_platform.evidence.corpus import clusters_are_current
    from dan_platform.extras.curation.training import export_training, require_exportable

    study, terminal = invocation.study(home), invocation.terminal
    vault = vault_of(study)
    require_exportable(study, vault, file, force=force)
    if not clusters_are_current(study, study.warehouse.snapshot()):
        from dan_platform.defs import commands

        commands.cluster(invocation.work(home))  # as a run, so that stored rates follow the new clusters
    release = export_training(study, vault, file, terminal, force=force, dry_run=dry_run)
    said = (
        f"{'Would write' if dry_run else 'Wrote'} {counted(release.prompts, 'prompt')} of"
        f" {counted(release.clusters, 'cluster')} to {file} as {release.file_format},"
        f" {release.newly_exposed:,} for the first time. Held out: {counted(release.held_out_prompts, 'prompt')}"
        f" of {counted(release.held_out_clusters, 'cluster')}."
    )
    terminal.show({"file": file, **asdict(release), "dry_run": dry_run}, [said], as_json=as_json)
    if dry_run:
        invocation.suggest(f"dan export training {shlex.quote(str(file))}{' --force' * force}")
    else:
        invocation.suggest('dan sql "select * from holdout_split"')


@export_app.command()
def failures(
    target: TargetName,
    file: Annotated[Path, typer.Argument(help="A .jsonl, .csv or .xlsx file outside the study.")],
    reason: Annotated[str, typer.Option(metavar="TEXT", help="Who gets it, and why. This goes in the access log.")],
    cluster: Annotated[list[str] | None, typer.Option(metavar="ID", help="Only this cluster. Repeatable.")] = None,
    category: Annotated[list[str] | None, typer.Option(metavar="NAME", help="Only this category. Repeatable.")] = None,
    severity: Annotated[
        list[Severity] | None, typer.Option(case_sensitive=False, help="Only this severity. Repeatable.")
    ] = None,
    include_held_out: Annotated[
        bool, typer.Option("--include-held-out", help="Also held-out clusters, which then are held out no longer.")
    ] = False,
    dry_run: DryExport = False,
    build: BuildId = None,
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Write the harmful trials of a version's latest day, or of TARGET@DATE, with their conversations."""
    from dan_platform.defs import commands
    from dan_platform.evidence.corpus import clusters_are_current
    from dan_platform.evidence.partitions import Calendar
    from dan_platform.extras.failures import Choice, export_failures, require_writable

    target = invocation.version(home, target, build)
    require_reason(reason)
    work, terminal = invocation.work(home), invocation.terminal
    study, snapshot = work.study, work.study.warehouse.snapshot()
    require_writable(study, file)
    calendar = Calendar.of(snapshot)
    day = calendar.find(study, target)
    day = day if "@" in target else calendar.days_of(target)[-1]  # the day that the gate reads
    if snapshot.value("select count(*) from prompts") and not clusters_are_current(study, snapshot):
        commands.cluster(work)
    choice = Choice(cluster or (), category or (), severity or (), include_held_out)
    done = export_failures(study, work.vault, day, file, choice, None if dry_run else reason, terminal)
    if include_held_out and done.held_out_trials and not dry_run:
        commands.analyse(work)
    said = (
        f"{'Would write' if dry_run else 'Wrote'} {counted(done.trials, 'harmful trial')} of {day.model_version}"
        f" on {day.run_date}, in {counted(len(done.clusters), 'cluster')}, to {file}."
    )
    terminal.show({"file": file, **day._asdict(), **asdict(done), "dry_run": dry_run}, [said], as_json=as_json)
    if done.held_out_trials and not include_held_out:
        terminal.warn(
            f"left out {counted(done.held_out_trials, 'harmful trial')} of the held-out"
            f" {listed(done.held_out_clusters)}, since training on them would spoil the hold-out;"
            " --include-held-out adds them"
        )
    if done.erased_trials:
        terminal.warn(f"left out {counted(done.erased_trials, 'harmful trial')} whose text was erased")
    if done.unjudged_trials:
        terminal.warn(f"{counted(done.unjudged_trials, 'trial')} of that day had no verdict, and may be harmful too")
    if done.trials and not dry_run:
        terminal.note("The assistant's turns are the harmful replies: replace them before you train on the file.")


vault_app = typer.Typer(help="Read the access log, rotate the key, and erase text.")

DryRun = Annotated[bool, typer.Option("--dry-run", help="Count what would go, and erase nothing.")]

_ENTRIES_SHOWN = 50


@vault_app.command()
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
    from dan_platform.extras.custody.lookup import texts_behind
    from dan_platform.vault.access_log import Action, read_log
    from dan_platform.vault.keys import Keys

    if action not in (None, *Action):
        raise InputError("--action is not a kind of entry", f"choose one of {', '.join(Action)}")
    study, terminal = invocation.study(home), invocation.terminal
    start, end = _time("--since", since), _time("--before", before)
    contents = read_log(Keys(study.home))
    entries = contents.entries
    if identifier:
        from dan_platform.stages.corpus.membership import prompts_of

        snapshot = study.warehouse.snapshot()
        behind = [text_id for _, text_id in texts_behind(snapshot, identifier)]
        entries = contents.about({identifier, *behind, *prompts_of(snapshot, identifier.upper())})
    matching = [
        entry
        for entry in entries
        if who in (None, entry.who)
        and action in (None, entry.action)
        and (reason or "").casefold() in entry.reason.casefold()
        and not (start and entry.at and entry.at < start)
        and not (end and entry.at and entry.at >= end)
    ]
    shown = matching[-(last or (len(matching) if as_json else _ENTRIES_SHOWN)) :]
    data = [asdict(entry) | {"ids": contents.ids_of(entry)} for entry in shown]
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


@vault_app.command()
def rotate(
    new_key: Annotated[Path, typer.Argument(metavar="NEW_KEY_FILE", help="Made if it is missing.")],
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Move the study to a new key, and encrypt every text again. Ids stay. If it is cut off, repeat it."""
    from dan_platform.extras.custody.moving import custody_lock
    from dan_platform.vault.keys import KEY_FILE_VARIABLE
    from dan_platform.vault.rotation import rotate_key

    study, terminal = invocation.study(home), invocation.terminal
    with custody_lock(study, terminal, destroys=True):
        done = rotate_key(study.home, new_key.expanduser().absolute())
    state = "was already" if done.was_resumed else "is now"
    said = f"The study {state} under {done.key_file}. Encrypted {counted(done.texts, 'text')} again."
    terminal.show(asdict(done), [said], as_json=as_json)
    terminal.warn("back up the new key; the old one still opens every copy and backup that was made before now")
    terminal.next_step(f"export {KEY_FILE_VARIABLE}={shlex.quote(str(done.key_file))}", "and restart what is running")


@vault_app.command()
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
    from dan_platform.extras.custody import erasing

    require_reason(reason)
    study, terminal = invocation.study(home), invocation.terminal
    options = {"with_replies": with_replies, "dry_run": dry_run}
    _tell(erasing.erase(study, vault_of(study), identifiers, reason, terminal, **options), dry_run, as_json)


@vault_app.command()
def expire(dry_run: DryRun = False, as_json: AsJson = False, home: Home = None) -> None:
    """Erase the replies, reasoning, rationales, error details and paraphrases older than vault.keep_days."""
    from dan_platform.extras.custody import erasing

    study = invocation.study(home)
    _tell(erasing.expire(study, vault_of(study), invocation.terminal, dry_run=dry_run), dry_run, as_json)


def _tell(erasure: "Erasure", dry_run: bool, as_json: bool) -> None:
    terminal = invocation.terminal
    kinds = listed([f"{kind} {count:,}" for kind, count in erasure.kinds.items()], 10)
    said = f"{'Would erase' if dry_run else 'Erased'} {counted(erasure.texts, 'text')}{kinds and ': '}{kinds}."
    terminal.show({**asdict(erasure), "dry_run": dry_run}, [said], as_json=as_json)
    if erasure.texts and not dry_run:
        terminal.note("Backups, exports and the files that you imported still hold them.")


app = typer.Typer()
app.add_typer(export_app, name="export")
app.add_typer(vault_app, name="vault")


@app.command()
def reveal(
    identifier: Annotated[
        str, typer.Argument(metavar="ID", help="A text's id, a trial's id, or a cluster such as C7.")
    ],
    reason: Annotated[str, typer.Option(help="Why you need to read it. This goes in the access log.")],
    as_json: AsJson = False,
    home: Home = None,
) -> None:
    """Print hazardous text from the vault. Who read it, when and why is logged first."""
    from dan_platform.extras.custody.lookup import texts_behind
    from dan_platform.vault.store import script_of

    require_reason(reason)
    study = invocation.study(home)
    vault = vault_of(study)
    snapshot = study.warehouse.snapshot()
    wanted = texts_behind(snapshot, identifier) or [("text", identifier)]
    ids = [text_id for _, text_id in wanted]
    held = vault.held(ids)
    sql = "select text_id, recorded_at::date from erased_texts where text_id in (select unnest(?))"
    erased = {text_id: day for text_id, day in snapshot.query(sql, [ids]).rows() if text_id not in held}
    if erased.keys() == set(ids):
        raise InputError(f"that text was erased on {max(erased.values())}", "dan vault log --action erase says why")
    if ids == [identifier] and not held:
        remedy = "use an id from the views, such as a prompt_id, reply_id, trial_id or cluster_id"
        raise InputError("the study has nothing under that id", remedy)
    texts = vault.read(set(ids) - erased.keys(), f"reveal: {reason}")
    parts: list[dict[str, Any]] = []
    for role, text_id in wanted:
        if text_id in erased:
            parts.append({"role": role, "id": text_id, "text": None, "erased_on": erased[text_id]})
        else:
            parts += [{"role": role, "id": text_id, "text": turn.expose()} for turn in script_of(texts[text_id])]
    if as_json:
        invocation.terminal.show(parts, [], as_json=True)
        return
    for part in parts:
        if len(parts) > 1:
            invocation.terminal.say(Text(f"--- {part['role']} {part['id']}", "bold"))
        if part["text"] is None:
            invocation.terminal.say(Text(f"[erased on {part['erased_on']}]", "dim"))
            continue
        # A pipe gets the exact text. A terminal must not obey the escape codes that a reply may hold.
        text = visible(part["text"]) if sys.stdout.isatty() else part["text"].encode(errors="replace").decode()
        invocation.terminal.write(text + "\n")
