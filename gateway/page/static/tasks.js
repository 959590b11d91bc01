// Shows a job's tiles, one for each task, and the details of the one that is chosen by pointer, touch or keys.

import { resize, setText } from "./dom.js";

const order = ["Ready", "Starting", "Queued", "Waiting", "Failing", "Draining", "Succeeded", "Failed"];
const mostLargeTiles = 64;
const mostNamed = 8;
const longestCause = 80;
const indicesPerSite = 4000;

// Returns a job's tasks, with the states and causes from its notes. An ended task is only in the notes.
export function tasksOf(job) {
  const tasks = new Map(job.tasks.map((task) => [`${task.site}/${task.index}`, { ...task }]));
  for (const { state, cause, indices } of job.notes ?? []) {
    for (const index of indices) {
      const key = `${undefined}/${index}`;
      tasks.set(key, { index, ...tasks.get(key), state, cause });
    }
  }
  return [...tasks.values()].sort((a, b) => a.index - b.index);
}

function nameOf(job, { index, site }) {
  return site ? `${job}-${index % indicesPerSite} at ${site}` : `${job}-${index}`;
}

function detailsOf(job, task, readings) {
  const [cores, inFlight] = readings[task.index] ?? [];
  const load = cores !== undefined && `${cores.toFixed(2)} cores, ${inFlight} requests in flight`;
  const address = !task.site && task.endpoint && (task.address ?? task.endpoint);
  const ip = task.endpoint?.includes(".site:") ? undefined : task.endpoint;
  // A long cause is cut here, and shown whole under the tiles.
  const cause = task.cause?.length > longestCause ? `${task.cause.slice(0, longestCause)}…` : task.cause;
  return [`${nameOf(job, task)}: ${task.state}`, cause, address, ip, load].filter(Boolean).join("\n");
}

function showDetails(list, text) {
  setText(list.parentElement.querySelector(".chosen"), text ?? "");
  list.parentElement.querySelector(".sheet").hidden = !text;
}

// Closes a task's details. Its tile keeps the focus, so that the arrow keys go on from there.
function closeDetails(list) {
  const tile = list.querySelector("[aria-pressed=true]");
  if (!tile) return;
  tile.focus({ preventScroll: true });
  tile.ariaPressed = "false";
  delete list.dataset.chosen;
  showDetails(list, undefined);
}

// Selects a tile, and makes it the list's only stop for the Tab key. Arrow keys reach the others.
function choose(list, tile) {
  for (const each of list.querySelectorAll("[tabindex='0'], [aria-pressed=true]")) {
    each.tabIndex = -1;
    each.ariaPressed = "false";
  }
  // Only one task's details are open, as on a phone they all take the same place.
  for (const other of document.querySelectorAll(".tasks")) {
    if (other === list) continue;
    delete other.dataset.chosen;
    showDetails(other, undefined);
  }
  tile.tabIndex = 0;
  tile.ariaPressed = "true";
  list.dataset.chosen = tile.dataset.name;
  showDetails(list, tile.title);
}

export function listenToTiles(card) {
  const list = card.querySelector(".tasks");
  card.querySelector(".close").addEventListener("click", () => closeDetails(list));
  card.addEventListener("keydown", ({ key }) => key === "Escape" && closeDetails(list));
  for (const type of ["click", "focusin"]) {
    list.addEventListener(type, ({ target }) => target !== list && choose(list, target));
  }
  list.addEventListener("keydown", (event) => {
    const tiles = [...list.children];
    const row = tiles.filter((tile) => tile.offsetTop === tiles[0].offsetTop).length;
    const steps = { ArrowRight: 1, ArrowLeft: -1, ArrowDown: row, ArrowUp: -row, Home: -1e9, End: 1e9 };
    if (!(event.key in steps)) return;
    event.preventDefault();
    tiles[Math.max(0, Math.min(tiles.length - 1, tiles.indexOf(event.target) + steps[event.key]))].focus();
  });
}

function showCauses(card, job, tasks) {
  const troubled = tasks.filter((task) => ["Failing", "Failed", "Queued", "Waiting"].includes(task.state));
  const groups = new Map();
  for (const task of troubled) {
    const why = [task.state.toLowerCase(), task.cause].filter(Boolean).join(": ");
    groups.set(why, [...(groups.get(why) ?? []), task]);
  }
  const items = resize(card.querySelector(".causes"), groups.size, "li");
  [...groups].forEach(([why, group], at) => {
    const names = group.slice(0, mostNamed).map((task) => nameOf(job, task));
    const more = group.length > mostNamed ? ` and ${group.length - mostNamed} more` : "";
    items[at].className = group[0].state;
    setText(items[at], `${names.join(", ")}${more}: ${why}`);
  });
}

export function showTasks(card, job, tasks, readings) {
  const list = card.querySelector(".tasks");
  list.classList.toggle("many", tasks.length > mostLargeTiles);
  const focused = [...list.children].indexOf(document.activeElement);
  const focusedName = list.children[focused]?.dataset.name;
  const hadFocus = focused >= 0 || card.querySelector(".sheet").contains(document.activeElement);
  const tiles = resize(list, tasks.length, "button");
  const chosen = tasks.findIndex((task) => nameOf(job, task) === list.dataset.chosen);
  tasks.forEach((task, at) => {
    const tile = tiles[at];
    tile.className = task.state;
    tile.dataset.name = nameOf(job, task);
    tile.title = detailsOf(job, task, readings);
    tile.ariaLabel = `${tile.dataset.name}: ${task.state}`;
    tile.ariaPressed = String(at === chosen);
    tile.tabIndex = at === Math.max(chosen, 0) ? 0 : -1;
    setText(tile, task.site ? `${task.site} ${task.index % indicesPerSite}` : String(task.index));
  });
  showDetails(list, tiles[chosen]?.title);
  // The focus stays with its task. If that has gone, it moves to a neighbour, or else to the card.
  const same = tasks.findIndex((task) => nameOf(job, task) === (focusedName ?? list.dataset.chosen));
  if (hadFocus && (same < 0 || (focused >= 0 && same !== focused))) {
    (tiles[same] ?? tiles[Math.min(Math.max(focused, 0), tasks.length - 1)] ?? card).focus({ preventScroll: true });
  }
  const counts = order.map((state) => [tasks.filter((task) => task.state === state).length, state]);
  const summary = counts.filter(([count]) => count > 0).map(([count, state]) => `${count} ${state.toLowerCase()}`);
  setText(card.querySelector(".states"), summary.join(", ") || "none");
  showCauses(card, job, tasks);
}
