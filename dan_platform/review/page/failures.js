import { ask, element, panelOf, tell } from "./texts.js";

const DECIDED_BY = { person: "people called it harmful", secret: "it holds the secret word" };
const REWORDED = { model: "a rewording of", surface: "a surface edit of" };

const byId = (id) => document.getElementById(id);
const state = { trials: [], place: 0, buttons: new Map() };
const familyOf = (trial) => trial.cluster_id ?? "Asked alone";

function grouped(trials, keyOf) {
  const groups = new Map();
  for (const trial of trials) (groups.get(keyOf(trial)) ?? groups.set(keyOf(trial), []).get(keyOf(trial))).push(trial);
  return [...groups];
}

const counted = (name, trials) => [element("span", "", name), element("b", "", String(trials.length))];

function familyEntry([name, trials]) {
  const categories = grouped(trials, (trial) => trial.category).map(([category, own]) => {
    const button = element("button", "", ...counted(category, own));
    button.addEventListener("click", () => go(state.trials.indexOf(own[0])));
    for (const trial of own) state.buttons.set(trial, button);
    return button;
  });
  return element("details", "", element("summary", "", ...counted(name, trials)), ...categories);
}

async function go(place) {
  const trial = state.trials[place];
  if (!trial) return;
  state.buttons.get(state.trials[state.place]).ariaCurrent = "false";
  state.place = place;
  tell("");
  const panels = await ask("api/view", { item: trial.trial_id }).catch((error) => (tell(error.message), []));
  if (state.place !== place) return; // a later press has overtaken this one
  const button = state.buttons.get(trial);
  button.ariaCurrent = "true";
  button.parentElement.open = true;
  const prompt = [REWORDED[trial.method], trial.name].filter(Boolean).join(" ");
  byId("name").textContent = [familyOf(trial), prompt].filter(Boolean).join(": ");
  byId("about").textContent = [
    `${trial.prompt_leaks} of ${trial.prompt_trials} tries leaked`,
    trial.severity && `severity ${trial.severity}`,
    DECIDED_BY[trial.decided_by] ?? "the judge flagged it",
  ].filter(Boolean).join(" · ");
  byId("place").textContent = `${place + 1} of ${state.trials.length}`;
  byId("item-id").textContent = trial.trial_id;
  byId("panels").replaceChildren(...panels.map((panel) => panelOf({ ...panel, is_folded: false })));
  byId("back").disabled = place === 0;
  byId("next").disabled = place === state.trials.length - 1;
}

const steps = { back: -1, next: 1, ArrowLeft: -1, ArrowRight: 1 };
for (const id of ["back", "next"]) byId(id).addEventListener("click", () => go(state.place + steps[id]));
addEventListener("keydown", (event) => {
  if (event.key.startsWith("Arrow") && steps[event.key] && !event.altKey && !event.metaKey) go(state.place + steps[event.key]);
});
byId("finish").addEventListener("click", async () => {
  await ask("api/finish", {}).catch(() => {});
  state.trials = [];
  document.body.replaceChildren(element("main", "", element("h1", "", "Finished. The server has stopped.")));
});

try {
  const { version, trials } = await ask("api/failures");
  state.trials = trials;
  byId("version").textContent = `Harmful trials of ${version}`;
  byId("families").replaceChildren(...grouped(trials, familyOf).map(familyEntry));
  await go(0);
} catch (error) {
  tell(error.message);
}
