// Shows one job's card: its size and the reason for it, its rollout, its decisions and its charts.

import { drawChart } from "./chart.js";
import { conditionOf, describe, fillTable, holding, setText, showText, withoutErrors } from "./dom.js";
import { showTasks, tasksOf } from "./tasks.js";

const mostDecisions = 6;

function sizeOf(job, tasks, scaler, rest) {
  const ready = tasks.filter((task) => task.state === "Ready");
  const here = ready.filter((task) => !task.site);
  const wanted = here.filter((task) => task.index < job.replicas).length;
  const elsewhere = ready.length - here.length;
  // A site without a ps uses another site's, and then has no size of its own to show.
  const borrowed = tasks.length > 0 && tasks.every((task) => task.site && task.index < job.replicas);
  const parts = [
    rest ?? (borrowed ? undefined : `${wanted} of ${job.replicas} ready`),
    here.length > wanted && `${here.length - wanted} extra`,
    elsewhere > 0 && `${elsewhere} ready at other sites`,
    !rest && scaler && `autoscaled from ${scaler.minReplicas ?? 0} to ${scaler.maxReplicas}`,
  ];
  return parts.filter(Boolean).join(", ");
}

// Returns what the box of a rollout shows, or nothing if no change of template is in play.
function rolloutOf(pool, tasks) {
  const { currentRevision: current, updateRevision: update, desiredReplicas: size = 0 } = pool ?? {};
  const updated = Math.min(pool?.updatedReplicas ?? 0, size);
  const reason = conditionOf(pool, "Progressing")?.reason;
  if (holding(pool, "Degraded")?.reason === "RolledBack") {
    if (updated === 0) return { title: "Rolled back", revisions: `to ${current}, as ${update} failed` };
    const done = size - updated;
    return { title: "Rolling back", revisions: `${update} → ${current}, ${done} of ${size} are back`, done, size };
  }
  if (!["RollingUpdate", "RollingBack", "Partitioned", "OnDelete", "Stopped"].includes(reason)) return undefined;
  const change = current && current !== update ? `${current} → ${update}, ` : "";
  // The pool's count includes updated tasks that are not ready, which are no progress yet.
  const count = (...states) => tasks.filter((task) => !task.site && states.includes(task.state)).length;
  const done = Math.max(0, updated - count("Starting", "Queued", "Waiting", "Failing"));
  const failing = count("Failing") > 0 ? `, ${count("Failing")} failing` : "";
  return { title: "Rollout", revisions: `${change}${done} of ${size} up to date${failing}`, done, size };
}

// Returns whether the membership and the pool's status match. Either can lag a moment behind.
function agree(job, pool) {
  const ready = job.tasks.filter((task) => !task.site && task.state === "Ready").length;
  return (pool?.desiredReplicas ?? 0) === job.replicas && (pool?.readyReplicas ?? 0) === ready;
}

// Returns the autoscaler's explanation without its metric value, which dates from the last decision.
function explanationOf(job, sentence = "") {
  const size = /held at (\d+)/.exec(sentence) ?? /^(?:wants|stays at) (\d+)/.exec(sentence);
  if (Number(size?.[1]) !== job.replicas) return undefined;
  return sentence.replace(/\((\S+) is \S+( per task)?.* for a target of (.*)\)$/, ", for a target of $1 at $3$2").replace(" ,", ",");
}

function showProgress(card, job, tasks, pool) {
  const progressing = conditionOf(pool, "Progressing");
  const isWaiting = progressing?.reason !== "Complete" && agree(job, pool);
  showText(card.querySelector(".waiting"), isWaiting ? withoutErrors(progressing?.message, [job]) : undefined);
  const rollout = rolloutOf(pool, tasks);
  card.querySelector(".rollout").hidden = !rollout;
  if (!rollout) return;
  setText(card.querySelector(".title"), rollout.title);
  setText(card.querySelector(".revisions"), rollout.revisions);
  const bar = { hidden: !rollout.size, max: rollout.size || 1, value: rollout.done ?? 0 };
  Object.assign(card.querySelector("progress"), bar);
}

function showDecisions(card, events) {
  const latest = events.slice(-mostDecisions).reverse();
  card.querySelector(".decisions").hidden = latest.length === 0;
  const when = (time) => new Date(time).toLocaleString([], { dateStyle: "medium", timeStyle: "medium" });
  const rows = latest.map(({ time, from = 0, to = 0, reason = "" }) => [when(time), `${from} → ${to}`, reason]);
  fillTable(card.querySelector("tbody"), rows);
}

function showHistory(card, rows, now, pending = 0) {
  const column = (at) => rows.map((row) => [row[0], row[at]]);
  const age = now - (rows[0]?.[0] ?? now);
  const minutes = [1, 2, 5].find((each) => age < each * 60e3) ?? 10;
  const draw = (selector, series, options) =>
    drawChart(card.querySelector(selector), series, { now, minutes, ...options });
  draw(".tasks-chart", { ready: column(1), wanted: column(2) }, { least: 2, stepped: true });
  draw(".pending-chart", { pending: column(3) }, { least: 10 });
  draw(".cores-chart", { cores: column(4) }, { least: 1 });

  const [, , , , cores = null] = rows.at(-1) ?? [];
  const used = cores === null ? "" : `, ${cores.toFixed(2)} cores`;
  setText(card.querySelector(".load"), `${pending.toLocaleString("en")} pending${used}`);
}

export function showJob(card, name, job, state) {
  const pool = state.pools?.[name];
  const scaler = pool?.autoscaling;
  const tasks = tasksOf(job);
  const rests = { Suspended: `suspended, resumes at ${pool?.askedReplicas}`, Finished: "the run has ended" };
  const rest = rests[conditionOf(pool, "Ready")?.reason];
  setText(card.querySelector(".name"), name);
  setText(card.querySelector(".size"), sizeOf(job, tasks, scaler, rest));
  // Degraded names one failing task, so it is hidden when the list under the tiles names them all.
  const degraded = holding(pool, "Degraded");
  const isListed = ["PodFailing", "Unschedulable"].includes(degraded?.reason) && job.notes;
  showText(card.querySelector(".problem"), isListed ? undefined : withoutErrors(describe(degraded), [job]));
  showText(card.querySelector(".explanation"), rest ? undefined : explanationOf(job, scaler?.explanation));
  showTasks(card, name, tasks, state.readings[name] ?? {});
  showProgress(card, job, tasks, pool);
  showDecisions(card, scaler?.scaleEvents ?? []);
  showHistory(card, state.history[name] ?? [], state.now, state.pending[name]);
  card.querySelector(".cores-chart").parentElement.hidden = job.runtime !== "Native";
}
