"""`dan reveal`: the logged way to read text."""

import sys
from typing import Annotated, Any

import typer
from rich.text import Text

from dan_platform.cli.hazardous import exporting, vault
from dan_platform.cli.options import AsJson, Home, invocation, require_reason, vault_of
from dan_platform.cli.terminal import visible
from dan_platform.domain.errors import InputError

app = typer.Typer()
app.add_typer(exporting.app, name="export")
app.add_typer(vault.app, name="vault")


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
    from dan_platform.admin.lookup import texts_behind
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
