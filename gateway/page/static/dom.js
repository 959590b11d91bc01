// Small helpers for the page's elements and for statuses. Whatever comes from the cluster is set as text.

export const byId = (id) => document.getElementById(id);

// Leaves unchanged text alone, so that a selection in it survives.
export function setText(node, text) {
  if (node.textContent !== text) node.textContent = text;
}

export function showText(node, text) {
  setText(node, text ?? "");
  node.hidden = !text;
}

export function resize(parent, count, tag) {
  while (parent.children.length > count) parent.lastElementChild.remove();
  while (parent.children.length < count) parent.append(document.createElement(tag));
  return parent.children;
}

export function fillTable(body, rows) {
  const lines = resize(body, rows.length, "tr");
  rows.forEach((texts, at) => {
    const cells = resize(lines[at], texts.length, "td");
    texts.forEach((text, column) => setText(cells[column], text));
  });
  return lines;
}

export function conditionOf(status, type) {
  return status?.conditions?.find((each) => each.type === type);
}

export function holding(status, type) {
  const condition = conditionOf(status, type);
  return condition?.status === "True" ? condition : undefined;
}

export function describe(condition) {
  return condition && `${condition.reason}: ${condition.message}`;
}

// A task's error stands under the tiles, so it is cut off any other text that quotes it.
export function withoutErrors(text, jobs) {
  const notes = jobs.flatMap((job) => job.notes ?? []).filter((note) => note.state.startsWith("Fail") && note.cause);
  const starts = notes.map((note) => text?.indexOf(note.cause.slice(0, 40))).filter((at) => at > 0);
  return starts.length > 0 ? text.slice(0, Math.min(...starts)).replace(/[:;, ]+$/, "") : text;
}
