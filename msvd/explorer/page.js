// Names and labels are users' text: they go in through textContent, or through `plain` for Plotly.
const $ = id => document.getElementById(id);
const data = JSON.parse($("payload").textContent);

const UNKNOWN = "#c4c9cf";
const RAMP = ["#440154", "#46327e", "#365c8d", "#277f8e", "#1fa187", "#4ac16d", "#a0da39", "#fde725"];
const PALETTE = ["#1f77b4", "#ff7f0e", "#2ca02c", "#d62728", "#9467bd", "#8c564b", "#e377c2",
  "#3b3f46", "#bcbd22", "#17becf", "#aec7e8", "#ffbb78", "#98df8a", "#ff9896", "#c5b0d5", "#c49c94"];
// The colours that surveyors know for the classes of LAS.
const CLASSES = { 1: "#7f8894", 2: "#c8a468", 3: "#c2e28a", 4: "#6cbf55", 5: "#1d7a3a", 6: "#d9480f" };
// Plotly's own choice of buttons has one that uploads the data.
const modeBarButtons = [["toImage", "zoom3d", "pan3d", "orbitRotation", "tableRotation", "resetCameraDefault3d"]];
const CONFIG = { responsive: true, displaylogo: false, scrollZoom: true, modeBarButtons };
const SIDE_CONFIG = { ...CONFIG, displayModeBar: false };
const SIDE_LAYOUT = { margin: { l: 52, r: 8, t: 6, b: 36 }, font: { size: 11 }, showlegend: false };
const MOST_IN_LEGEND = 16;

const plain = text => text.replaceAll("&", "&amp;").replaceAll("<", "&lt;");
const short = (value, digits = 4) => String(+value.toPrecision(digits));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

function unpack(array) {
  const inflate = async () => {
    const text = atob(array.data), bytes = new Uint8Array(text.length);
    for (let i = 0; i < text.length; i++) bytes[i] = text.charCodeAt(i);
    const stream = new Blob([bytes]).stream().pipeThrough(new DecompressionStream("deflate"));
    return new globalThis[`${array.type}Array`](await new Response(stream).arrayBuffer());
  };
  return (array.unpacked ??= inflate());
}

const flat = await unpack(data.position);
const position = [0, 1, 2].map(axis => flat.subarray(axis * data.count, (axis + 1) * data.count));
const middle = data.lower.map((low, axis) => (low + data.upper[axis]) / 2);
const longest = Math.max(...data.lower.map((low, axis) => data.upper[axis] - low)) || 1;
const extent = data.lower.map((low, axis) => Math.max(data.upper[axis] - low, longest / 50));
const everyPoint = Uint32Array.from({ length: data.count }, (_, i) => i);
const take = (values, points) => Float32Array.from(points, i => values[i]);
const state = { colours: null, inCloud: everyPoint, inSection: [], picked: null, hovered: null };

// Colours

function swatch(colour, text) {
  const patch = element("i");
  patch.style.background = colour;
  return element("div", {}, patch, text);
}

/** Each point's number from 0 to `top`, or -1 if unknown, with Plotly's scale for them. */
function marker(numbers, top, stops) {
  const scaled = stops.map(([number, colour]) => [(number + 1) / (top + 1), colour]);
  const colorscale = [[0, UNKNOWN], [0.5 / (top + 1), UNKNOWN], ...scaled];
  return { numbers, style: { colorscale, cmin: -1, cmax: top } };
}

function byLabel(layer, codes) {
  const colours = layer.labels.slice(0, 3 * PALETTE.length).map((label, i) =>
    (layer.isClass && data.nAxes === 3 && Object.hasOwn(CLASSES, label) && CLASSES[label]) || PALETTE[i % PALETTE.length]);
  const stops = [...colours, UNKNOWN].map((colour, i) => [i, colour]);
  const legend = layer.labels.slice(0, MOST_IN_LEGEND).map((label, i) => swatch(colours[i], label));
  if (layer.labels.length > MOST_IN_LEGEND) legend.push(`${layer.labels.length} in all`);
  return { ...marker(codes.map(code => code % colours.length), colours.length, stops), legend };
}

function bySize(shares, [low, high]) {
  const stops = RAMP.map((colour, i) => [i / (RAMP.length - 1), colour]);
  const ramp = element("div", { className: "ramp" });
  ramp.style.background = `linear-gradient(to right, ${RAMP})`;
  const digits = Math.min(15, 3 + Math.max(0, Math.floor(Math.log10(Math.abs(high) / (high - low || 1)))));
  const ends = [low, high].map(value => element("span", {}, short(value, digits)));
  return { ...marker(shares, 1, stops), legend: [ramp, element("div", { className: "ends" }, ...ends)] };
}

async function colouring(layer, scale) {
  if (layer.labels) return byLabel(layer, await unpack(layer.values));
  if (layer.scales) {
    const { values, range } = layer.scales[scale];
    const levels = Float32Array.from(await unpack(values));
    return bySize(levels.map(level => (level < 0 ? -1 : level / (layer.levels - 1))), range);
  }
  const [low, high] = layer.range;
  const share = value => Math.min(1, Math.max(0, (value + layer.offset - low) / (high - low || 1)));
  return bySize((await unpack(layer.values)).map(v => (Number.isNaN(v) ? -1 : share(v))), layer.range);
}

async function recolour() {
  const layer = data.layers[$("layer").value];
  state.colours = await colouring(layer, +$("scale").value);
  const title = layer.name + (layer.units === "1" ? "" : ` (${layer.units})`);
  const unknown = state.colours.numbers.includes(-1) ? [swatch(UNKNOWN, "unknown")] : [];
  $("legend").replaceChildren(element("b", {}, title), ...state.colours.legend, ...unknown);
  $("scale").disabled = !layer.scales;
}

function markerOf(points, size) {
  return { ...state.colours.style, color: take(state.colours.numbers, points), size };
}

// Plots

function slab() {
  const angle = ($("angle").value * Math.PI) / 180, [cos, sin] = [Math.cos(angle), Math.sin(angle)];
  const depth = (extent[0] * Math.abs(sin) + extent[1] * Math.abs(cos)) / 2;
  return { cos, sin, offset: $("offset").value * depth, half: $("width").value * depth };
}

function axisTitle(axis) {
  const origin = data.origin[axis];
  return plain(data.axes[axis]) + (origin ? ` ${origin > 0 ? "−" : "+"} ${short(Math.abs(origin), 12)}` : "");
}

function drawSection() {
  const { cos, sin, offset, half } = slab(), [x, y, z] = position;
  const across = i => (y[i] - middle[1]) * cos - (x[i] - middle[0]) * sin;
  const points = (state.inSection = everyPoint.filter(i => Math.abs(across(i) - offset) <= half));
  const along = Float32Array.from(points, i => (x[i] - middle[0]) * cos + (y[i] - middle[1]) * sin);
  const trace = { type: "scattergl", mode: "markers", hoverinfo: "none", x: along, y: take(z, points) };
  return Plotly.react("section", [{ ...trace, marker: markerOf(points, +$("size").value + 1) }], {
    ...SIDE_LAYOUT,
    dragmode: "pan",
    hovermode: "closest",
    uirevision: $("angle").value,
    xaxis: { title: { text: "distance along the section" }, zeroline: false },
    yaxis: { title: { text: axisTitle(2) }, zeroline: false, scaleanchor: "x" },
  }, SIDE_CONFIG);
}

/** The middle plane of the cross-section, where it lies within the view. */
function sectionOutline() {
  const { cos, sin, offset } = slab(), foot = [-offset * sin, offset * cos], along = [cos, sin];
  const ends = [-1, 1].map(side => side * Math.min(...[0, 1].map(axis =>
    (extent[axis] / 2 - side * Math.sign(along[axis]) * foot[axis]) / Math.abs(along[axis]))));
  const [x, y] = [0, 1].map(a => [0, 1, 1, 0, 0].map(end => middle[a] + foot[a] + ends[end] * along[a]));
  const z = [-1, -1, 1, 1, -1].map(side => middle[2] + (side * extent[2]) / 2);
  return { type: "scatter3d", mode: "lines", hoverinfo: "skip", x, y, z, line: { color: "#1d2530", width: 2 } };
}

function drawCloud() {
  const points = (state.inCloud = $("cut").checked ? state.inSection : everyPoint);
  const [x, y, z] = position.map(values => take(values, points));
  const trace = { type: "scatter3d", mode: "markers", hoverinfo: "none", x, y, z };
  const [xaxis, yaxis, zaxis] = middle.map((centre, axis) => ({
    title: { text: axisTitle(axis) },
    range: [centre - 0.51 * extent[axis], centre + 0.51 * extent[axis]],
    nticks: Math.max(2, Math.round((8 * extent[axis]) / longest)),
    visible: axis < data.nAxes,
    showspikes: false,
    zeroline: false,
  }));
  const [a, b, c] = extent.map(side => (1.9 * side) / Math.hypot(...extent));
  const eye = data.nAxes < 3 ? { x: 0, y: -0.01, z: 2.2 } : { x: 0.85, y: -1.85, z: 1.3 };
  const [px, py, pz] = position.map(values => values[state.picked]);
  const annotations = state.picked === null ? [] : [{ x: px, y: py, z: pz, text: "", ax: 0, ay: -45, arrowhead: 2 }];
  const camera = state.camera ?? { eye, center: { x: 0, y: 0, z: -0.2 } };
  return Plotly.react("cloud", [{ ...trace, marker: markerOf(points, +$("size").value) }, sectionOutline()], {
    ...SIDE_LAYOUT,
    margin: { l: 0, r: 0, t: 0, b: 0 },
    uirevision: "kept",
    scene: { xaxis, yaxis, zaxis, aspectratio: { x: a, y: b, z: c }, camera, annotations },
  }, CONFIG);
}

async function drawSpectrum() {
  const { components, top, step, unknown } = data.spectra, steps = await unpack(data.spectra.values);
  const at = (scale, component) => {
    const start = (scale * components + component) * data.count, all = steps.subarray(start, start + data.count);
    const known = state.picked === null ? all.filter(value => value !== unknown).sort() : [all[state.picked]];
    const value = known[known.length >> 1] ?? unknown;
    return value === unknown ? null : Math.exp(top + step * value);
  };
  const traces = Array.from({ length: components }, (_, component) => ({
    x: data.scales,
    y: data.scales.map((_, scale) => at(scale, component)),
    mode: "lines+markers",
    line: { color: PALETTE[component] },
    marker: { size: 5 },
    hovertemplate: `√λ${component + 1} = %{y:.3g}<extra></extra>`,
  }));
  const unit = data.units ? ` (${plain(data.units)})` : "";
  const title = data.scaleName + (data.scaleName === "radius" ? unit : "");
  return Plotly.react("spectrum", traces, {
    ...SIDE_LAYOUT,
    xaxis: { type: "log", title: { text: title }, tickvals: data.scales, ticktext: data.scales.map(s => short(s, 3)) },
    yaxis: { type: "log", title: { text: `√λ${unit}` }, dtick: "D2", minorloglabels: "complete" },
  }, SIDE_CONFIG);
}

async function describePicked() {
  const i = state.picked, facts = [];
  for (const layer of data.layers.filter(layer => !layer.scales)) {
    const value = (await unpack(layer.values))[i];
    const number = Number.isNaN(value) ? undefined : short(value + layer.offset, Math.abs(layer.offset) > 1e4 ? 12 : 5);
    facts.push([layer.name, (layer.labels ? layer.labels[value] : number) ?? "unknown"]);
  }
  const digits = Math.max(0, 4 - Math.floor(Math.log10(longest)));
  const place = position.slice(0, data.nAxes).map((values, axis) => (values[i] + data.origin[axis]).toFixed(Math.min(digits, 100)));
  facts.unshift([data.nAxes > 3 ? "on the principal axes" : "position", place.join(", ")]);
  $("facts").replaceChildren(...facts.flatMap(([name, text]) => [element("dt", {}, name), element("dd", {}, text)]));
  $("picked").textContent = `Spectrum of row ${(await unpack(data.rows))[i]}`;
}

// Controls

let queue = Promise.resolve(), waiting = 0;

/** Run some steps after those that are under way, and show meanwhile that the page is busy. */
function perform(...steps) {
  document.body.ariaBusy = Boolean(++waiting);
  queue = steps.reduce((before, step) => before.then(() => step()), queue)
    .catch(error => { $("status").textContent = `The page could not be drawn: ${error}`; })
    .finally(() => { document.body.ariaBusy = Boolean(--waiting); });
  return queue;
}

function pick(point) {
  state.picked = point;
  perform(drawSpectrum, describePicked, drawCloud);
}

function showScale() {
  const unit = data.scaleName === "radius" ? data.units ?? "" : data.scaleName;
  $("scale-value").textContent = `${short(data.scales[$("scale").value])} ${unit}`;
}

const groups = {};
data.layers.forEach(({ name, group }, index) => {
  (groups[group] ??= $("layer").appendChild(element("optgroup", { label: group }))).append(new Option(name, index));
});
Object.assign($("scale"), { max: data.scales.length - 1, value: data.scales.length >> 1, oninput: showScale });
$("size").value = data.count > 50000 ? 1.5 : 3;
$("layer").onchange = $("scale").onchange = () => perform(recolour, drawSection, drawCloud);
for (const id of ["size", "angle", "offset", "width", "cut"]) $(id).onchange = () => perform(drawSection, drawCloud);
for (const id of ["angle", "offset", "width"]) $(id).oninput = () => waiting || perform(drawSection);
const counted = number => number.toLocaleString("en");
$("status").textContent = `${counted(data.count)}${data.count < data.total ? ` of ${counted(data.total)}` : ""} points in ${data.nAxes}-D`;
showScale();
await perform(recolour, drawSection, drawCloud, drawSpectrum);

// In 3-D, Plotly reports a click whenever a button is down, so also at the start of each rotation.
let pressed = null;
$("cloud").on("plotly_hover", ({ points }) => { state.hovered = state.inCloud[points[0].pointNumber]; });
$("cloud").on("plotly_unhover", () => { state.hovered = null; });
$("cloud").on("plotly_relayout", change => { state.camera = change["scene.camera"] ?? state.camera; });
$("cloud").addEventListener("pointerdown", event => { pressed = { event, point: state.hovered }; }, true);
$("cloud").addEventListener("pointerup", ({ clientX, clientY }) => {
  const point = pressed?.point ?? state.hovered;
  const moved = pressed ? Math.hypot(clientX - pressed.event.clientX, clientY - pressed.event.clientY) : Infinity;
  if (point !== null && moved < 4) pick(point);
}, true);
$("section").on("plotly_click", ({ points }) => pick(state.inSection[points[0].pointNumber]));
