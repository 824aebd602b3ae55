"use strict";
// Strings enter the DOM only through append(), so a path or a word is never parsed as HTML.

const REFRESH_MS = 1000;
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";

function populateNode(node, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  node.append(...children.filter((child) => child || child === 0));
  return node;
}
const createHtml = (tag, attributes, ...children) => populateNode(document.createElement(tag), attributes, children);
const createSvg = (tag, attributes, ...children) => populateNode(document.createElementNS(SVG_NAMESPACE, tag), attributes, children);

const formatShortNumber = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 3 }).format;
const formatPreciseNumber = new Intl.NumberFormat("en", { notation: "compact", maximumSignificantDigits: 4 }).format;
const formatPercent = (fraction) => `${Math.floor(fraction * 100)}%`;
const formatBytes = (size) => (size < 1e9 ? `${Math.round(size / 1e6)} MB` : `${(size / 1e9).toFixed(1)} GB`);
const formatCount = (number, noun) => `${number} ${noun}${number === 1 ? "" : "s"}`;
const formatRate = (stage) => (stage.rate ? `${formatShortNumber(stage.rate)} ${stage.unit}/s` : "");

function formatDuration(seconds) {
  const units = [[86400, "d"], [3600, "h"], [60, "min"], [1, "s"]];
  const unitIndex = units.findIndex(([size]) => seconds >= size);
  if (unitIndex < 0) return "under 1 s";
  const visibleUnits = units.slice(unitIndex, unitIndex + 2);
  return visibleUnits.map(([size, name], i) => `${Math.floor((i ? seconds % visibleUnits[0][0] : seconds) / size)} ${name}`).join(" ");
}

function renderBar(fraction) {
  const fill = createHtml("div", {});
  fill.style.width = `${Math.min(100, fraction * 100)}%`;
  return createHtml("div", { class: "bar", role: "progressbar", "aria-valuenow": Math.floor(fraction * 100) }, fill);
}

function renderStage(stage, isRunning) {
  let time = stage.state === "reused" ? "reused" : formatDuration(stage.seconds);
  if (isRunning && stage.seconds_left !== null) time = `${formatDuration(stage.seconds_left)} left`;
  const cells = [stage.name, renderBar(stage.share), formatPercent(stage.share), formatRate(stage), time];
  return createHtml("tr", { class: "stage", "data-state": stage.state }, ...cells.map((cell) => createHtml("td", {}, cell)));
}

function renderLossChart(points) {
  const [left, right, top, bottom] = [56, 390, 10, 170];
  const losses = points.map(([, loss]) => loss);
  const [minLoss, maxLoss, lastEpoch] = [Math.min(...losses), Math.max(...losses), Math.ceil(points.at(-1)[0])];
  const scaleX = (epoch) => left + ((right - left) * epoch) / lastEpoch;
  const scaleY = (loss) => bottom - (bottom - top) * (maxLoss > minLoss ? (loss - minLoss) / (maxLoss - minLoss) : 0.5);
  const lossTicks = [...new Set([minLoss, (minLoss + maxLoss) / 2, maxLoss])];
  const step = Math.ceil(lastEpoch / 8);
  const epochs = Array.from({ length: Math.floor(lastEpoch / step) + 1 }, (_, i) => i * step);
  const chart = createSvg(
    "svg", { viewBox: "0 0 400 195", role: "img", "aria-label": "Loss by epoch" },
    ...lossTicks.flatMap((loss) => [
      createSvg("line", { x1: left, x2: right, y1: scaleY(loss), y2: scaleY(loss) }),
      createSvg("text", { x: left - 6, y: scaleY(loss) + 4, "text-anchor": "end" }, formatPreciseNumber(loss)),
    ]),
    ...epochs.map((epoch) => createSvg("text", { x: scaleX(epoch), y: bottom + 20, "text-anchor": "middle" }, epoch)),
    createSvg("polyline", { points: points.map(([epoch, loss]) => `${scaleX(epoch)},${scaleY(loss)}`).join(" ") }),
    ...points.slice(-50).map(([epoch, loss]) => createSvg("circle", { cx: scaleX(epoch), cy: scaleY(loss), r: 3 })),
  );
  return createHtml("figure", {}, createHtml("h3", {}, "Loss by epoch"), chart);
}

function renderMetrics(run, losses) {
  const stage = run.stages.findLast((stage) => stage.state === "running");
  const isRunning = run.state === "running" && stage;
  const pairs = [
    ["Stage", stage && `${stage.name}, ${formatPercent(stage.share)}`],
    ["Throughput", isRunning && formatRate(stage)],
    ["Left in this stage", isRunning && stage.seconds_left !== null && formatDuration(stage.seconds_left)],
    ["Elapsed", formatDuration(run.updated - run.started)],
    ["Loss", losses && formatPreciseNumber(losses.at(-1)[1])],
  ];
  const visiblePairs = pairs.filter(([, value]) => value);
  return createHtml("dl", { class: "metrics" }, ...visiblePairs.map(([name, value]) => createHtml("div", {}, createHtml("dt", {}, name), createHtml("dd", {}, value))));
}

function renderRun(run) {
  const losses = run.stages.findLast((stage) => stage.losses.length)?.losses;
  const headings = [createHtml("th", {}, "Stage"), createHtml("th", { class: "wide" }, "Progress"), createHtml("th", {}), createHtml("th", {}, "Throughput"), createHtml("th", {}, "Time")];
  return createHtml(
    "section", { class: "run" },
    createHtml("h2", {}, run.job, createHtml("span", { class: "badge", "data-state": run.state }, run.state)),
    createHtml("div", { class: "muted" }, `${run.run}, from ${run.host}`),
    run.reason && createHtml("p", { class: "reason" }, run.reason),
    renderMetrics(run, losses),
    createHtml("div", { class: "columns" },
      createHtml("table", {}, createHtml("tr", {}, ...headings), ...run.stages.map((stage) => renderStage(stage, run.state === "running"))),
      losses && renderLossChart(losses)),
    createHtml("ul", { class: "notes muted" }, ...run.notes.map((note) => createHtml("li", {}, note))),
  );
}

function renderWorker(worker, run) {
  const budget = worker.limit * (run?.usable_fraction ?? 1);
  const fraction = budget ? worker.memory / budget : 0;
  const errorMessage = run?.invalid_workers[worker.address];
  const usage = budget ? `${formatBytes(worker.memory)} of ${formatBytes(budget)}` : `${formatBytes(worker.memory)}, no limit`;
  return createHtml(
    "tr", { class: "worker", "data-state": fraction > 1 ? "over" : fraction > 0.9 ? "near" : "running" },
    createHtml("td", { title: worker.address }, worker.address.startsWith("inproc:") ? "this process" : worker.name),
    errorMessage ? createHtml("td", { class: "reason" }, `None: ${errorMessage}`) : createHtml("td", {}, `${worker.tasks} on ${formatCount(worker.threads, "thread")}`),
    createHtml("td", {}, renderBar(fraction)),
    createHtml("td", {}, usage),
  );
}

function renderPage({ runs, workers }) {
  const threadCount = workers.reduce((sum, worker) => sum + worker.threads, 0);
  const placeholder = createHtml("section", { class: "muted" }, "No command has reported yet.");
  document.getElementById("runs").replaceChildren(...(runs.length ? runs.map(renderRun) : [placeholder]));
  document.getElementById("workers").replaceChildren(...workers.map((worker) => renderWorker(worker, runs[0])));
  document.getElementById("cluster-size").textContent = `${workers.length}, with ${formatCount(threadCount, "thread")}`;
  const stage = runs[0]?.state === "running" && runs[0].stages.at(-1);
  document.title = `${stage ? `${stage.name} ${formatPercent(stage.share)}` : (runs[0]?.state ?? "idle")} · Lexwalk`;
}

async function refreshPage() {
  const state = await fetch("?part=state", { signal: AbortSignal.timeout(10 * REFRESH_MS) })
    .then((response) => response.json())
    .catch(() => null);
  setTimeout(refreshPage, REFRESH_MS);
  document.getElementById("offline").hidden = Boolean(state);
  if (state) renderPage(state);
}
refreshPage();
