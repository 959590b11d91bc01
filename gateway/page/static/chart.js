// Draws the live page's line charts, each into an <svg> at its present size.

const margin = { left: 38, right: 6, top: 6, bottom: 18 };

function add(parent, tag, attributes, text = "") {
  const node = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.textContent = text;
  return parent.appendChild(node);
}

// Returns the top of an axis: a round number, chosen so that the middle tick is round too.
function roundUp(value, least) {
  if (value <= least) return least;
  const unit = 10 ** Math.floor(Math.log10(value));
  return unit * [1, 2, 4, 6, 8, 10].find((factor) => factor * unit >= value);
}

// Splits [time, value] points where a value is unknown.
function stretches(points) {
  const all = [[]];
  for (const point of points) {
    if (point[1] === null) all.push([]);
    else all.at(-1).push(point);
  }
  return all.filter((stretch) => stretch.length > 0);
}

// Draws a training's loss from points of [epochs done, loss]. A loss may be of any size or sign.
export function drawLoss(svg, points) {
  const { width, height } = svg.getBoundingClientRect();
  const [left, right, bottom] = [margin.left + 12, width - margin.right, height - margin.bottom];
  const [first, last] = [points[0][0], points.at(-1)[0]];
  const losses = points.map(([, loss]) => loss);
  const [least, most] = [Math.min(...losses), Math.max(...losses)];
  const x = (epochs) => left + ((epochs - first) / (last - first)) * (right - left);
  const y = (loss) => bottom - ((loss - least) / (most - least || 1)) * (bottom - margin.top);

  svg.replaceChildren();
  for (const loss of [least, most]) {
    add(svg, "line", { class: "grid", x1: left, x2: right, y1: y(loss), y2: y(loss) });
    add(svg, "text", { x: left - 6, y: y(loss) + 4, "text-anchor": "end" }, loss.toPrecision(3));
  }
  add(svg, "text", { x: left, y: height - 2 }, `epoch ${Math.max(1, Math.ceil(first))}`);
  add(svg, "text", { x: right, y: height - 2, "text-anchor": "end" }, `epoch ${Math.ceil(last)}`);
  const line = points.map(([epochs, loss]) => `${x(epochs)} ${y(loss)}`).join("L");
  add(svg, "path", { class: "line loss", d: `M${line}` });
}

// Draws values over time. `series` maps a class name to its points. `least` is the lowest top of the axis.
export function drawChart(svg, series, { now, minutes, least, stepped = false }) {
  const { width, height } = svg.getBoundingClientRect();
  const [right, bottom] = [width - margin.right, height - margin.bottom];
  const values = Object.values(series).flatMap((points) => points.map(([, value]) => value));
  const top = roundUp(Math.max(0, ...values), least);
  const x = (time) => right - Math.min(1, (now - time) / (minutes * 60e3)) * (right - margin.left);
  const y = (value) => bottom - (value / top) * (bottom - margin.top);

  svg.replaceChildren();
  for (const value of [0, top / 2, top]) {
    const label = value.toLocaleString("en", { notation: "compact" });
    add(svg, "line", { class: "grid", x1: margin.left, x2: right, y1: y(value), y2: y(value) });
    add(svg, "text", { x: margin.left - 6, y: y(value) + 4, "text-anchor": "end" }, label);
  }
  add(svg, "text", { x: margin.left, y: height - 2 }, `${minutes} min ago`);
  add(svg, "text", { x: right, y: height - 2, "text-anchor": "end" }, "now");

  for (const [name, points] of Object.entries(series)) {
    const group = add(svg, "g", { class: name });
    for (const stretch of stretches(points)) {
      const [start, first] = stretch[0];
      const moves = stretch.map(([time, value]) =>
        stepped ? `H${x(time)}V${y(value)}` : `L${x(time)} ${y(value)}`,
      );
      const line = `M${x(start)} ${y(first)}${moves.join("")}`;
      add(group, "path", { class: "area", d: `${line}V${bottom}H${x(start)}Z` });
      add(group, "path", { class: "line", d: line });
    }
  }
}
