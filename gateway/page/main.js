// Polls the gateway and keeps the page up to date. Whatever comes from the cluster is set as text.

import { drawChart } from "./chart.js";

const pollMilliseconds = 1000;
const mostNumberedTasks = 64;
const mostDecisions = 6;
const cards = new Map();

// Leaves unchanged text alone, so that a selection in it survives.
function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

function showText(node, text) {
  setText(node, text ?? "");
  node.hidden = !text;
}

function resize(parent, count, tag) {
  while (parent.children.length > count) parent.lastElementChild.remove();
  while (parent.children.length < count) parent.append(document.createElement(tag));
  return parent.children;
}

function conditionOf(status, type) {
  return status?.conditions?.find((each) => each.type === type);
}

function holding(status, type) {
  const condition = conditionOf(status, type);
  return condition?.status === "True" ? condition : undefined;
}

function describe(condition) {
  return condition && `${condition.reason}: ${condition.message}`;
}

function showHealth(status) {
  const looks = { Failed: "bad", Succeeded: "good", Degraded: "bad", Progressing: "busy", Ready: "good" };
  const type = Object.keys(looks).find((each) => holding(status, each));
  const badge = document.getElementById("health");
  showText(badge, type ?? conditionOf(status, "Ready")?.reason);
  badge.className = `badge ${looks[type] ?? "busy"}`;
}

function showTasks(card, name, tasks, readings) {
  const list = card.querySelector(".tasks");
  list.classList.toggle("many", tasks.length > mostNumberedTasks);
  const tiles = resize(list, tasks.length, "li");
  const counts = { Ready: 0, Starting: 0, Draining: 0 };
  tasks.forEach(({ index, state, endpoint }, at) => {
    const [cores, inFlight] = readings[index] ?? [];
    const load = cores !== undefined && `${cores.toFixed(2)} cores, ${inFlight} requests in flight`;
    counts[state] += 1;
    tiles[at].className = state;
    tiles[at].title = [`${name}-${index}: ${state}`, endpoint, load].filter(Boolean).join("\n");
    setText(tiles[at], String(index));
  });
  const states = Object.entries(counts).filter(([, count]) => count > 0);
  const summary = states.map(([state, count]) => `${count} ${state.toLowerCase()}`).join(", ");
  setText(card.querySelector(".states"), summary || "none");
}

function showRollout(card, pool) {
  const progressing = conditionOf(pool, "Progressing");
  const section = card.querySelector(".rollout");
  section.hidden = !progressing || progressing.reason === "Complete";
  if (section.hidden) return;
  const { currentRevision, updateRevision, updatedReplicas = 0, desiredReplicas = 0 } = pool;
  const rolling = currentRevision && currentRevision !== updateRevision;
  const revisions = rolling ? `${currentRevision} → ${updateRevision}, ` : "";
  const updated = Math.min(updatedReplicas, desiredReplicas);
  setText(card.querySelector(".revisions"), `${revisions}${updated} of ${desiredReplicas} up to date`);
  Object.assign(card.querySelector("progress"), { max: desiredReplicas || 1, value: updated });
  setText(card.querySelector(".waiting"), progressing.message ?? "");
}

function showDecisions(card, events) {
  const latest = events.slice(-mostDecisions).reverse();
  card.querySelector(".decisions").hidden = latest.length === 0;
  const rows = resize(card.querySelector("tbody"), latest.length, "tr");
  latest.forEach(({ time, from = 0, to = 0, reason = "" }, at) => {
    const texts = [new Date(time).toLocaleTimeString(), `${from} → ${to}`, reason];
    const cells = resize(rows[at], texts.length, "td");
    texts.forEach((text, column) => setText(cells[column], text));
  });
}

function showHistory(card, rows, now) {
  const column = (at) => rows.map((row) => [row[0], row[at]]);
  const age = now - (rows[0]?.[0] ?? now);
  const minutes = [1, 2, 5].find((each) => age < each * 60e3) ?? 10;
  const draw = (selector, series, options) =>
    drawChart(card.querySelector(selector), series, { now, minutes, ...options });
  draw(".tasks-chart", { ready: column(1), wanted: column(2) }, { least: 2, stepped: true });
  draw(".pending-chart", { pending: column(3) }, { least: 10 });
  draw(".cores-chart", { cores: column(4) }, { least: 1 });

  const [, , , pending = 0, cores = null] = rows.at(-1) ?? [];
  const used = cores === null ? "" : `, ${cores.toFixed(2)} cores`;
  setText(card.querySelector(".load"), `${pending.toLocaleString("en")} pending${used}`);
}

function showJob(card, name, job, state) {
  const pool = state.pools?.[name];
  const scaler = pool?.autoscaling;
  const ready = job.tasks.filter((task) => task.state === "Ready").length;
  const range = scaler ? `, autoscaled from ${scaler.minReplicas ?? 0} to ${scaler.maxReplicas}` : "";
  setText(card.querySelector(".name"), name);
  setText(card.querySelector(".size"), `${ready} of ${job.replicas} ready${range}`);
  showText(card.querySelector(".problem"), describe(holding(pool, "Degraded")));
  showText(card.querySelector(".explanation"), scaler?.explanation);
  showTasks(card, name, job.tasks, state.readings[name] ?? {});
  showRollout(card, pool);
  showDecisions(card, scaler?.scaleEvents ?? []);
  showHistory(card, state.history[name] ?? [], state.now);
}

function showJobs(jobs, state) {
  for (const [name, card] of cards) {
    if (!Object.hasOwn(jobs, name) && cards.delete(name)) card.remove();
  }
  // The job that does the work comes before the one that holds the model.
  const names = Object.keys(jobs).sort((a, b) => (a === "ps") - (b === "ps"));
  for (const name of names) {
    if (!cards.has(name)) {
      const card = document.getElementById("job").content.firstElementChild.cloneNode(true);
      card.dataset.job = name;
      cards.set(name, document.getElementById("jobs").appendChild(card));
    }
    showJob(cards.get(name), name, jobs[name], state);
  }
}

function show({ cluster, namespace, jobs }, state) {
  const byId = (id) => document.getElementById(id);
  document.title = `${cluster} · tensor-operator`;
  setText(byId("namespace"), `${namespace} / `);
  setText(byId("cluster"), cluster);
  showHealth(state.cluster);
  // A pool's trouble is told on its own card.
  const inAPool = Object.values(state.pools ?? {}).some((pool) => holding(pool, "Degraded"));
  const trouble = holding(state.cluster, "Failed") ?? (inAPool ? undefined : holding(state.cluster, "Degraded"));
  showText(byId("problem"), state.problem ? `Cannot read the status: ${state.problem}` : describe(trouble));
  showJobs(jobs, state);
  setText(
    byId("snippet"),
    `import tensor_operator

with tensor_operator.connect("${cluster}", namespace="${namespace}") as cluster:
    results = list(cluster.map(fn, items))  # fn is a tf.function`,
  );
}

async function get(path) {
  const response = await fetch(path, { signal: AbortSignal.timeout(10e3) });
  if (!response.ok) throw new Error((await response.text()).trim());
  return response.json();
}

async function refresh() {
  let link = "Live";
  try {
    // A hidden tab asks for nothing, so that the gateway stops reading the tasks.
    if (!document.hidden) show(await get("v1/membership"), await get("page/state"));
  } catch (error) {
    link = `Out of date, retrying: ${error.message}`;
  }
  document.body.classList.toggle("stale", link !== "Live");
  setText(document.getElementById("link"), link);
  setTimeout(refresh, pollMilliseconds);
}

refresh();
