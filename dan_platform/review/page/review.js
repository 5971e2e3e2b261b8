// Nothing is kept in the browser but the rater's name and a random name for the window.

import { ask as askServer, element, guidanceOf, panelOf, tell } from "./texts.js";

const REFRESH_MILLISECONDS = 10_000;
const [NAME_IN_USE, OVERTAKEN] = [409, 410];

const byId = (id) => document.getElementById(id);
const state = { rater: "", queues: [], queue: null, item: null, history: [], isBusy: false, hasSeenEnd: false, steps: 0 };
const windowName = sessionStorage.getItem("window") ?? crypto.randomUUID();
sessionStorage.setItem("window", windowName);

const isDue = (item) => item.answer === null && !item.is_optional;
const answered = (queue) => queue.items.filter((item) => !isDue(item)).length;
const placeOf = ({ queue, item }) => (item ? queue.items.indexOf(item) : queue.items.length);
const ask = (path, body) => askServer(path, body && { rater: state.rater, ...body });
const list = (options) => ask(`api/queues?${new URLSearchParams({ window: windowName, ...options })}`);

// What is pressed while the next item loads is refused, not kept, or it would answer an item that nobody has seen.
function action(work) {
  return async (...given) => {
    if (state.isBusy) return tell("that press was ignored, because the page was still saving or loading");
    state.isBusy = true;
    state.steps += 1;
    document.body.ariaBusy = "true";
    tell("");
    try {
      await work(...given);
    } catch (error) {
      tell(error.message);
      if (error.status === OVERTAKEN) await catchUp().catch((next) => tell(next.message));
    } finally {
      state.isBusy = false;
      document.body.ariaBusy = "false";
    }
  };
}

async function load(rater, options = {}) {
  let loaded;
  try {
    loaded = await list({ rater, ...options });
  } catch (error) {
    if (error.status !== NAME_IN_USE && state.rater) throw error;
    askName(rater, error.status === NAME_IN_USE);
    throw error;
  }
  if (!loaded.rater) return askName("", false);
  Object.assign(state, { rater: loaded.rater, tiesOnly: loaded.ties_only, queues: [], item: null, history: [] });
  byId("rater").value = state.rater;
  byId("saved").textContent = "";
  sessionStorage.setItem("rater", state.rater);
  merge(loaded.queues);
  await showPolicy();
  await open(state.queues.find((queue) => queue.name === loaded.start));
}

function askName(name, isInUse) {
  Object.assign(state, { rater: "", queues: [], queue: null, item: null });
  showOnly("welcome");
  byId("name").value = name;
  byId("same").hidden = !isInUse;
  byId("name").focus();
}

async function showPolicy() {
  const guidance = await ask("policy");
  if (JSON.stringify(guidance) === state.policy) return;
  state.policy = JSON.stringify(guidance);
  byId("guidance").replaceChildren(...guidance.map(guidanceOf));
}

// Items keep their objects and their order, so that Back and Undo still find them. Returns whether any is new.
function merge(queues) {
  let hasNews = false;
  state.queues = queues.map((fresh) => {
    const queue = state.queues.find((each) => each.name === fresh.name) ?? { ...fresh, items: [] };
    const news = new Map(fresh.items.map((item) => [item.id, item]));
    const kept = queue.items.filter((item) => news.has(item.id));
    for (const item of kept) {
      Object.assign(item, news.get(item.id));
      news.delete(item.id);
    }
    hasNews ||= news.size > 0;
    queue.items = [...kept, ...[...news.values()].sort((a, b) => b.is_tied - a.is_tied)];
    return queue;
  });
  return hasNews;
}

const isOffered = ({ queue, item }) => state.queues.includes(queue) && (!item || queue.items.includes(item));

async function catchUp() {
  const loaded = await list({ rater: state.rater, same: "" });
  merge(loaded.queues);
  if (state.item && isOffered(state) && state.item.answer === null) return draw();
  await open(state.queues.includes(state.queue) ? state.queue : state.queues[0]);
}

// It never swaps the item on the screen, since a key may be on its way for that one.
async function refresh() {
  if (state.isBusy || !state.rater || document.hidden) return;
  const steps = state.steps;
  const loaded = await list({ rater: state.rater, same: "" }).catch(() => null);
  if (!loaded || state.isBusy || steps !== state.steps) return;
  const hasNews = merge(loaded.queues);
  if (hasNews) showPolicy().catch(() => {});
  if (!state.item && (hasNews || !isOffered(state))) {
    state.queue = state.queues.find((queue) => queue.name === loaded.start);
  }
  draw();
}

const nextUnanswered = (queue, from) => queue?.items.find((item, index) => index >= from && isDue(item));
const open = (queue) => go(queue, nextUnanswered(queue, 0));

async function go(queue, item) {
  let panels = [];
  try {
    if (item) panels = await ask("api/view", { queue: queue.name, item: item.id });
  } catch (error) {
    if (error.status !== OVERTAKEN) throw error;
    tell(error.message);
    const place = queue.items.indexOf(item);
    queue.items = queue.items.filter((each) => each !== item);
    return go(queue, nextUnanswered(queue, place));
  }
  const hasSeveral = panels.filter((panel) => panel.heading.startsWith("Reply")).length > 1;
  Object.assign(state, { queue, item, hasSeveral, hasSeenEnd: false });
  byId("panels").replaceChildren(...panels.map(panelOf));
  draw();
  byId("main").focus({ preventScroll: true }); // on a button, Space would press it again
  scrollTo(0, 0);
  noteEnd();
}

function noteEnd() {
  const isBelow = Boolean(state.item) && byId("panels").getBoundingClientRect().bottom - 20 > footerTop();
  state.hasSeenEnd ||= !isBelow;
  byId("more").hidden = !isBelow;
}

const footerTop = () => byId("controls").getBoundingClientRect().top;

function showOnly(id) {
  for (const each of ["welcome", "item", "rest"]) byId(each).hidden = each !== id;
  for (const each of ["who", "finish", "progress"]) byId(each).hidden = !state.rater;
  byId("controls").hidden = !state.queue;
  byId("queues").replaceChildren(...state.queues.map(tabOf));
}

function tabOf(queue, index) {
  const tab = element("button", "", `${queue.title} ${answered(queue)}/${queue.items.length}`);
  tab.ariaCurrent = String(queue === state.queue);
  tab.title = `Press ${index + 1}`;
  tab.addEventListener("click", () => openTab(index));
  return tab;
}

function draw() {
  const { queue, item } = state;
  if (!queue && state.tiesOnly) return rest("No ties", "Any that arise will show here.");
  if (!queue) return rest("Nothing to review", "Start with dan audit, dan threshold pairs or dan link propose.");
  Object.assign(byId("progress"), { max: queue.items.length, value: answered(queue) });
  for (const [id, value] of [["yes", true], ["no", false]]) {
    byId(id).querySelector("span").textContent = queue[id];
    byId(id).ariaPressed = String(item?.answer === value);
    byId(id).disabled = !item;
  }
  byId("back").disabled = placeOf(state) <= 0;
  byId("undo").disabled = state.history.length === 0;
  const left = queue.items.length - answered(queue);
  byId("skip").disabled = !item && !left;
  if (!item && left) {
    const areSkipped = queue.items.every((each) => !isDue(each) || each.wasSkipped);
    return rest(`${left} ${areSkipped ? "skipped" : "to answer"}`, "Press → or Skip to go to them.");
  }
  if (!item) {
    const others = state.queues.filter((each) => answered(each) < each.items.length).map((each) => each.title);
    const next = others.length ? `There is more under ${others.join(" and ")}.` : "You can press Finish.";
    return rest(`All ${queue.items.length} answered`, `Each answer is saved. ${next}`);
  }
  showOnly("item");
  byId("item").className = queue.is_about_harm ? "trials" : "prompts";
  byId("policy").hidden = !queue.is_about_harm;
  byId("question").textContent = state.hasSeveral ? queue.about_several : queue.question;
  byId("hint").textContent = item.is_optional ? "This one was settled earlier. You can correct it, or add your vote." : queue.hint;
  byId("item-id").textContent = item.id;
  byId("place").textContent = isOffered(state) ? `${placeOf(state) + 1} of ${queue.items.length}` : "No longer in the queue";
  byId("tie").hidden = !item.is_tied;
}

function rest(title, text) {
  showOnly("rest");
  byId("rest-title").textContent = title;
  byId("rest-text").textContent = text;
}

async function readStoredAnswer(queue, item) {
  const loaded = await list({ rater: state.rater, same: "" });
  const stored = loaded.queues.find((each) => each.name === queue.name)?.items.find((each) => each.id === item.id);
  Object.assign(item, { answer: stored ? stored.answer : item.answer, isInDoubt: false });
}

// An error with no status means that the response was lost, so the answer may have been stored all the same.
async function save(queue, item, answer) {
  byId("saved").textContent = "Saving…";
  try {
    if (item.isInDoubt) await readStoredAnswer(queue, item);
    await ask("api/answer", { queue: queue.name, item: item.id, answer, before: item.answer });
  } catch (error) {
    item.isInDoubt = !(error.status >= 400 && error.status < 500);
    const wasInDoubt = item.isInDoubt;
    if (wasInDoubt) await readStoredAnswer(queue, item).catch(() => {});
    if (!wasInDoubt || item.isInDoubt || item.answer !== answer) {
      byId("saved").textContent = item.isInDoubt ? "Not known to be saved" : "Not saved";
      throw error;
    }
  }
  item.answer = answer;
}

async function moveOn() {
  const { queue } = state;
  if (!state.queues.includes(queue)) return open(state.queues[0]);
  await go(queue, nextUnanswered(queue, placeOf(state) + 1));
}

const answer = action(async (value) => {
  const { queue, item } = state;
  if (!item) return;
  noteEnd();
  if (queue.is_about_harm && !value && !state.hasSeenEnd) {
    scrollBy(0, footerTop() * 0.8);
    return tell("not saved yet, because the reply goes on; read to its end, then answer");
  }
  const before = item.answer;
  await save(queue, item, value);
  state.history.push({ queue, item, before });
  byId("saved").textContent = `Last answer saved: ${value ? queue.yes : queue.no}`;
  await moveOn();
});

const undo = action(async () => {
  if (state.history.length === 0) return;
  const last = state.history.pop();
  await save(last.queue, last.item, last.before).catch((error) => {
    if (error.status !== OVERTAKEN) state.history.push(last);
    throw error;
  });
  byId("saved").textContent = "Undone";
  await go(last.queue, last.item);
});

const back = action(() => state.queue && placeOf(state) > 0 && go(state.queue, state.queue.items[placeOf(state) - 1]));
const skip = action(() => {
  if (!state.item) return open(state.queue);
  state.item.wasSkipped = true;
  return isOffered(state) ? go(state.queue, state.queue.items[placeOf(state) + 1]) : moveOn();
});
const openTab = action((index) => state.queues[index] && open(state.queues[index]));

const finish = action(async () => {
  const { others } = await ask("api/finish", {});
  const left = state.queues.reduce((sum, queue) => sum + queue.items.length - answered(queue), 0);
  const own = `Every answer that you gave is saved${left ? `, and you left ${left} unanswered` : ""}.`;
  const server = others
    ? `The server stays up, since ${others === 1 ? "another rater has" : `${others} other raters have`} not finished.`
    : "The server has stopped. Its terminal says what comes next.";
  Object.assign(state, { rater: "", queues: [], queue: null, item: null, history: [] });
  sessionStorage.removeItem("rater");
  byId("panels").replaceChildren();
  rest("Finished", `${own} ${server}`);
});

const commands = { yes: () => answer(true), no: () => answer(false), undo, back, skip, finish };
const keys = { y: commands.yes, n: commands.no, u: undo, arrowleft: back, arrowright: skip, s: skip };

// By the letter on a Latin layout, and by the key's place on any other.
function commandFor({ key, code }) {
  const digit = /^[1-9]$/.test(key) ? key : /^Digit([1-9])$/.exec(code)?.[1];
  if (digit) return () => openTab(digit - 1);
  const isForeign = key === "Process" || key === "Unidentified" || /[^\p{ASCII}\p{sc=Latin}]/u.test(key);
  return keys[(isForeign ? code.replace("Key", "") : key).toLowerCase()];
}

for (const [id, command] of Object.entries(commands)) {
  // The second half of a double click would land on the next item.
  byId(id).addEventListener("click", (event) => {
    byId("main").focus({ preventScroll: true });
    if (event.detail < 2 || !byId(id).matches(".answer")) command();
    else tell("a double click counts once");
  });
}
byId("rater").addEventListener("change", () => {
  const name = byId("rater").value;
  byId("rater").value = state.rater; // the box always shows the name that answers are saved under
  byId("rater").blur();
  action(load)(name);
});
byId("welcome").addEventListener("submit", (event) => {
  event.preventDefault();
  action(load)(byId("name").value, event.submitter === byId("same") ? { same: "" } : {});
});
addEventListener("keydown", (event) => {
  if (!state.rater || event.target === byId("rater")) return;
  if (event.repeat || event.ctrlKey || event.metaKey || event.altKey) return;
  const command = commandFor(event);
  if (!command) return;
  event.preventDefault();
  command();
});
for (const name of ["scroll", "resize"]) addEventListener(name, noteEnd);
addEventListener("toggle", noteEnd, true);
addEventListener("focus", refresh);
setInterval(refresh, REFRESH_MILLISECONDS);
byId("policy").open = matchMedia("(min-width: 900px)").matches;

action(load)(sessionStorage.getItem("rater") ?? "");
