const { methods, labels, roc, precision, history: epochs } = JSON.parse(
  document.getElementById("chart-data").textContent,
);
const colors = ["#2f7ed8", "#d9822b"];

function draw(id, type, names, series, options) {
  const canvas = document.getElementById(id);
  if (!canvas) return;
  const datasets = series.map(([label, data], at) => ({
    label,
    data,
    borderColor: colors[at],
    backgroundColor: colors[at] + (type === "radar" ? "22" : ""),
    maxBarThickness: 64,
  }));
  const tooltip = { callbacks: { label: (item) => `${item.dataset.label}: ${item.raw.toFixed(4)}` } };
  const plugins = { legend: { display: series.length > 1 }, tooltip };
  new Chart(canvas, { type, data: { labels: names, datasets }, options: { plugins, ...options } });
}

// Good models differ in the third decimal place, so axes start a little below the worst figure.
function nearOne(values) {
  const gap = Math.max(1 - Math.min(...values.filter((value) => value !== null)), 0.001);
  const step = 10 ** Math.floor(Math.log10(gap));
  const min = Math.max(0, 1 - (Math.floor((1.2 * gap) / step) + 1) * step);
  const title = { display: min > 0, text: `axis starts at ${+min.toFixed(4)}` };
  return { min, max: 1, title, ticks: { backdropColor: "transparent", maxTicksLimit: 6 } };
}

const metrics = ["benign", "attack"].flatMap((kind) =>
  ["precision", "recall", "f1"].map((metric) => [kind, metric]),
);
const metricNames = metrics.map(([kind, metric]) => [kind, metric.replace("f1", "F1")]);
const byMethod = methods.map((m) => [m.name, metrics.map(([kind, metric]) => m[kind][metric])]);
const metricAxis = () => nearOne(byMethod.flatMap(([, values]) => values));
draw("radar", "radar", metricNames, byMethod, { scales: { r: metricAxis() } });
draw("classes", "bar", metricNames, byMethod, { scales: { y: metricAxis() } });

const accuracies = methods.map((m) => [m.name, [m.accuracy]]);
draw("accuracy", "bar", ["accuracy"], accuracies, {
  scales: { y: nearOne(methods.map((m) => m.accuracy)) },
});

const recalls = labels.map((label) => label.recall);
draw("labels", "bar", labels.map((label) => label.label), [["recall", recalls]], {
  indexAxis: "y",
  scales: { x: nearOne(recalls), y: { ticks: { autoSkip: false } } },
});

function drawCurve(id, points, titles, axes) {
  const canvas = document.getElementById(id);
  if (!canvas) return;
  const [x, y] = titles.map((text, at) => ({ min: 0, max: 1, ...axes[at], title: { display: true, text } }));
  const datasets = [{ data: points, showLine: true, pointRadius: 1, borderColor: colors[0] }];
  new Chart(canvas, { type: "scatter", data: { datasets }, options: { scales: { x, y }, plugins: { legend: { display: false } } } });
}

const LEAST_RATE = 1e-4;
const logarithmic = { type: "logarithmic", min: LEAST_RATE, ticks: { format: { maximumSignificantDigits: 1 } } };
drawCurve("roc", roc.map(([x, y]) => [Math.max(x, LEAST_RATE), y]), ["false alarm rate", "recall"], [logarithmic]);
drawCurve("precision", precision, ["recall", "precision"], []);

const numbers = epochs.map((_, at) => at + 1);
const curve = (name) => [name.replace("_", " "), epochs.map((epoch) => epoch[name])];
draw("loss", "line", numbers, [curve("training_loss"), curve("validation_loss")], {
  scales: { y: { beginAtZero: true } },
});
draw("validation", "line", numbers, [curve("validation_accuracy")], {});
