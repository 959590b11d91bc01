// Shows the card of clients and their trainings. All but a client's name, state and time is its own claim.

import { drawLoss } from "./chart.js";
import { byId, setText, showText } from "./dom.js";

const mostGone = 3;
const looks = { connected: "good", running: "good", finished: "good", failed: "bad", lost: "bad", disconnected: "bad" };

function span(seconds) {
  if (seconds < 90) return `${seconds} s`;
  const minutes = Math.round(seconds / 60);
  return minutes < 90 ? `${minutes} min` : `${Math.floor(minutes / 60)} h ${minutes % 60} min`;
}

function showState(node, state) {
  setText(node, state);
  node.className = `state badge ${Object.hasOwn(looks, state) ? looks[state] : "busy"}`;
}

// Shows a list, reusing each item's element so that the user's selection in it survives.
function showEach(parent, template, items, keyOf, show) {
  const old = new Map([...parent.children].map((node) => [node.dataset.key, node]));
  const keys = items.map((item) => String(keyOf(item)));
  for (const [key, node] of old) if (!keys.includes(key)) node.remove();
  items.forEach((item, at) => {
    const node = old.get(keys[at]) ?? byId(template).content.firstElementChild.cloneNode(true);
    node.dataset.key = keys[at];
    if (parent.children[at] !== node) parent.insertBefore(node, parent.children[at] ?? null);
    show(node, item);
  });
}

function showTraining(node, training) {
  const { epoch, epochs, step, steps, stepsPerSecond: speed, secondsLeft: left, losses = [] } = training;
  setText(node.querySelector(".model"), training.model);
  showState(node.querySelector(".state"), training.state);
  const parts = [
    epoch && `epoch ${epoch} of ${epochs}`,
    step && `step ${step}${steps ? ` of ${steps}` : ""}`,
    speed && `${speed} steps/s`,
    left !== undefined && `${span(left)} left`,
  ];
  showText(node.querySelector(".position"), parts.filter(Boolean).join(", "));
  const done = epoch - 1 + (steps ? step / steps : 0);
  Object.assign(node.querySelector("progress"), { hidden: !epoch, max: epochs || 1, value: done || 0 });
  const logs = Object.entries(training.logs).map(([name, value]) => `${name} ${value?.toPrecision(4) ?? "nan"}`);
  showText(node.querySelector(".logs"), logs.join(", "));
  node.querySelector("figure").hidden = losses.length < 2;
  if (losses.length >= 2) drawLoss(node.querySelector("svg"), losses);
}

function showClient(node, { name, state, since, claims, trainings }) {
  const when = new Date(since).toLocaleString([], { dateStyle: "medium", timeStyle: "short" });
  const who = [claims.user, claims.host].filter(Boolean).join(" on ");
  setText(node.querySelector(".client-name"), name);
  showState(node.querySelector(".state"), state);
  setText(node.querySelector(".since"), `since ${when}`);
  showText(node.querySelector(".claim"), who && `says it is ${claims.run ? `the run ${claims.run} of ` : ""}${who}`);
  showEach(node.querySelector(".trainings"), "training", trainings.toReversed(), (each) => each.id, showTraining);
}

// Shows the connected clients, and only the last few that have gone, to leave room for the jobs.
export function showClients(all) {
  const isHere = ({ state }) => state === "connected" || state === "silent";
  const clients = all.slice(0, all.filter(isHere).length + mostGone);
  byId("clients").hidden = clients.length === 0;
  showEach(byId("clients").querySelector("ul"), "client", clients, (each) => each.name, showClient);
}
