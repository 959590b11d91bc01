// Updates the page's elements, and reads Kubernetes conditions. The cluster's data is set as text, never as HTML.

export const byId = (id) => document.getElementById(id);

// Sets a node's text only if it differs, so that the user's selection in it survives.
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

// Cuts a quoted task error off a message, because the error is already shown under the tiles.
export function withoutErrors(text, jobs) {
  const notes = jobs.flatMap((job) => job.notes ?? []).filter((note) => note.state.startsWith("Fail") && note.cause);
  const starts = notes.map((note) => text?.indexOf(note.cause.slice(0, 40))).filter((at) => at > 0);
  return starts.length > 0 ? text.slice(0, Math.min(...starts)).replace(/[:;, ]+$/, "") : text;
}
