// Polls the gateway and keeps the page up to date.

import { byId, conditionOf, describe, fillTable, holding, setText, showText } from "./dom.js";
import { showJob } from "./job.js";
import { listenToTiles } from "./tasks.js";

const pollMilliseconds = 1000;
const patienceMilliseconds = 5000;
const cards = new Map();
let lastShown;

function showHealth(status) {
  const looks = { Failed: "bad", Succeeded: "good", Degraded: "bad", Progressing: "busy", Ready: "good" };
  const type = Object.keys(looks).find((each) => holding(status, each));
  showText(byId("health"), type ?? conditionOf(status, "Ready")?.reason);
  byId("health").className = `badge ${looks[type] ?? "busy"}`;
}

function showJobs(jobs, state) {
  for (const [name, card] of cards) {
    if (!Object.hasOwn(jobs, name) && cards.delete(name)) card.remove();
  }
  // The jobs that do the work come before the one that holds the model, whenever each was added.
  const names = Object.keys(jobs).sort((a, b) => (a === "ps") - (b === "ps") || (a < b ? -1 : 1));
  names.forEach((name, at) => {
    if (!cards.has(name)) {
      const card = byId("job").content.firstElementChild.cloneNode(true);
      card.dataset.job = name;
      listenToTiles(card.querySelector(".tasks"));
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

function show({ cluster, namespace, jobs, sites }, state) {
  document.title = `${cluster} · tensor-operator`;
  setText(byId("namespace"), `${namespace} / `);
  setText(byId("cluster"), cluster);
  showHealth(state.cluster);
  // A pool's trouble is told on its own card.
  const inAPool = Object.values(state.pools ?? {}).some((pool) => holding(pool, "Degraded"));
  const trouble = holding(state.cluster, "Failed") ?? (inAPool ? undefined : holding(state.cluster, "Degraded"));
  showText(byId("problem"), state.problem ? `Cannot read the status: ${state.problem}` : describe(trouble));
  showJobs(jobs, state);
  showSites(sites, state.cluster);
  byId("connect").hidden = !Object.values(jobs).some((job) => job.runtime === "Native");
  setText(
    byId("snippet"),
    `import tensor_operator

with tensor_operator.connect("${cluster}", namespace="${namespace}") as cluster:
    results = list(cluster.map(fn, items))  # fn is a tf.function`,
  );
}

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(patienceMilliseconds) });
  if (!response.ok) throw new Error(`status ${response.status}`);
  return response.json();
}

function showLink(link, warning) {
  setText(byId("link"), link);
  showText(byId("stale"), warning);
  document.body.classList.toggle("stale", Boolean(warning));
}

async function refresh() {
  // A hidden tab asks for nothing, so that the gateway stops reading the tasks.
  if (document.hidden) {
    showLink("Paused");
  } else {
    const answers = await Promise.all([get("page/membership"), get("page/state")]).catch(() => undefined);
    if (answers) {
      const [membership, state] = answers;
      // What the gateway read before this page was open, or long ago, is not shown as the present.
      show(membership, state.current ? state : { ...state, cluster: undefined, pools: undefined });
      lastShown = new Date();
      showLink(state.current ? "Live" : "Reading the status…");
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
