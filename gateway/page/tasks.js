// A job's tiles, one for each task, and the details of the one that is chosen by pointer, touch or keys.

import { resize, setText, showText } from "./dom.js";

const order = ["Ready", "Starting", "Queued", "Waiting", "Failing", "Draining", "Succeeded", "Failed"];
const mostLargeTiles = 64;
const mostNamed = 8;
const indicesPerSite = 4000;

// Adds what the operator noted. A task that has ended is known by its note alone.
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
  return [`${nameOf(job, task)}: ${task.state}`, task.cause, address, ip, load].filter(Boolean).join("\n");
}

// The tiles are one stop for the Tab key, and the arrow keys move among them.
function choose(list, tile) {
  for (const each of list.querySelectorAll("[tabindex='0'], [aria-pressed=true]")) {
    each.tabIndex = -1;
    each.ariaPressed = "false";
  }
  tile.tabIndex = 0;
  tile.ariaPressed = "true";
  list.dataset.chosen = tile.dataset.name;
  showText(list.parentElement.querySelector(".chosen"), tile.title);
}

export function listenToTiles(list) {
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
  showText(card.querySelector(".chosen"), tiles[chosen]?.title);
  const counts = order.map((state) => [tasks.filter((task) => task.state === state).length, state]);
  const summary = counts.filter(([count]) => count > 0).map(([count, state]) => `${count} ${state.toLowerCase()}`);
  setText(card.querySelector(".states"), summary.join(", ") || "none");
  showCauses(card, job, tasks);
}
