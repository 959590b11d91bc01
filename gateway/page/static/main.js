// The live page's entry point: polls the gateway, and keeps the page up to date.

import { showClients } from "./clients.js";
import { byId, conditionOf, describe, fillTable, holding, setText, showText, withoutErrors } from "./dom.js";
import { showJob } from "./job.js";
import { listenToTiles, tasksOf } from "./tasks.js";

const pollMilliseconds = 1000;
const timeoutMilliseconds = 5000;
const cards = new Map();
let lastShown;

// Shows the cluster's badge. It takes the tasks into account too, as the status may lag behind them.
function showHealth(status, jobs) {
  const looks = { Failed: "bad", Succeeded: "good", Degraded: "bad", Failing: "bad", Progressing: "busy", Ready: "good" };
  const states = jobs.flatMap(tasksOf).map((task) => task.state);
  const isShort = (job) => job.tasks.filter((task) => task.state === "Ready").length < job.replicas;
  const seen = { Failing: states.includes("Failing"), Progressing: holding(status, "Ready") && jobs.some(isShort) };
  const type = Object.keys(looks).find((each) => holding(status, each) || (status && seen[each]));
  showText(byId("health"), type ?? conditionOf(status, "Ready")?.reason);
  byId("health").className = `badge ${looks[type] ?? "busy"}`;
}

function showJobs(jobs, state) {
  for (const [name, card] of cards) {
    if (!Object.hasOwn(jobs, name) && cards.delete(name)) card.remove();
  }
  // The cards are in alphabetical order, with ps last.
  const names = Object.keys(jobs).sort((a, b) => (a === "ps") - (b === "ps") || (a < b ? -1 : 1));
  names.forEach((name, at) => {
    if (!cards.has(name)) {
      const card = byId("job").content.firstElementChild.cloneNode(true);
      card.dataset.job = name;
      listenToTiles(card);
      cards.set(name, byId("jobs").insertBefore(card, byId("jobs").children[at] ?? null));
    }
    showJob(cards.get(name), name, jobs[name], state);
  });
}

function showSites(sites = [], status) {
  const federated = conditionOf(status, "Federated");
  const section = byId("sites");
  section.hidden = sites.length === 0 && !federated;
  const isOurs = federated?.status === "False" && federated.reason !== "SiteMissing";
  showText(section.querySelector(".problem"), isOurs ? describe(federated) : undefined);
  const rows = sites.map(({ name, connected, readyTasks, address, message }, at) => [
    at === 0 ? `${name} (here)` : name,
    connected ? `${readyTasks} ready` : "Missing",
    [address, message].filter(Boolean).join(": "),
  ]);
  const lines = fillTable(section.querySelector("tbody"), rows);
  sites.forEach((site, at) => lines[at].classList.toggle("Failing", !site.connected));
}

function hintFor(cluster, namespace, jobs) {
  const native = Object.keys(jobs).filter((name) => jobs[name].runtime === "Native");
  const others = native.filter((name) => name !== "ps");
  const job = others.length === 1 || others.includes("worker") ? "" : `, job="${others[0] ?? "ps"}"`;
  return `import tensor_operator

with tensor_operator.connect("${cluster}", namespace="${namespace}") as cluster:
    cluster.fit(model, x, y, epochs=5${job})  # model is a compiled Keras model
    results = list(cluster.map(fn, items${job}))  # fn is a tf.function

# To run such a script in the cluster, and close the lid:
# python -m tensor_operator start ${cluster} train.py --namespace ${namespace}`;
}

function show({ cluster, namespace, jobs, sites }, state) {
  document.title = `${cluster} · tensor-operator`;
  setText(byId("namespace"), `${namespace} / `);
  setText(byId("cluster"), cluster);
  showHealth(state.cluster, Object.values(jobs));
  // A degraded pool is reported on its job's card, and not here again.
  const inAPool = Object.values(state.pools ?? {}).some((pool) => holding(pool, "Degraded"));
  const trouble = holding(state.cluster, "Failed") ?? (inAPool ? undefined : holding(state.cluster, "Degraded"));
  showText(byId("problem"), withoutErrors(describe(trouble), Object.values(jobs)));
  showClients(state.clients);
  showJobs(jobs, state);
  showSites(sites, state.cluster);
  byId("connect").hidden = !Object.values(jobs).some((job) => job.runtime === "Native");
  setText(byId("snippet"), hintFor(cluster, namespace, jobs));
}

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(timeoutMilliseconds) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

function showLink(link, warning) {
  setText(byId("link"), link);
  showText(byId("stale"), warning);
  document.body.classList.toggle("stale", Boolean(warning));
}

// Returns the connection's label, and a warning if the API server or the operator is down.
function linkOf({ current, problem, operatorDown }) {
  const rest = "Tasks and sizes may be out of date; clients and load are live.";
  if (!current) return ["Reading the status…"];
  if (problem) return ["No API server", `The gateway cannot read the status (${problem}). ${rest}`];
  return operatorDown ? ["No operator", `The operator is not running, so nothing is scaled or replaced. ${rest}`] : ["Live"];
}

async function refresh() {
  // A hidden tab asks for nothing, so that the gateway stops reading the tasks.
  if (document.hidden) {
    showLink("Paused");
  } else {
    const responses = await Promise.all([get("page/membership"), get("page/state")]).catch(() => undefined);
    if (responses) {
      const [membership, state] = responses;
      // Statuses that the gateway read long ago are left out.
      show(membership, state.current ? state : { ...state, cluster: undefined, pools: undefined });
      lastShown = new Date();
      showLink(...linkOf(state));
    } else {
      const since = lastShown ? ` What you see is from ${lastShown.toLocaleTimeString()}.` : "";
      const hint = "Is `kubectl tensor forward` still running? This page keeps trying.";
      showLink("Out of date", `The gateway does not answer.${since} ${hint}`);
    }
  }
}

async function copySnippet() {
  getSelection().selectAllChildren(byId("snippet"));
  // Browsers offer the clipboard only on localhost and over HTTPS.
  const copied = await navigator.clipboard?.writeText(byId("snippet").textContent).then(() => true, () => false);
  setText(byId("copy"), copied ? "Copied" : "Selected");
  setTimeout(() => setText(byId("copy"), "Copy"), 2000);
}

byId("copy").addEventListener("click", copySnippet);
for (;;) {
  await refresh().catch(reportError);
  await new Promise((resume) => setTimeout(resume, pollMilliseconds));
}
