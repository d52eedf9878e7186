Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.color = "#7a8594"; // it must show on light, on dark and on paper
Chart.defaults.borderColor = "#8884";

function area(label, data, color) {
  const style = { borderColor: color, backgroundColor: color + "33", borderWidth: 1.5 };
  return { label, data, fill: true, pointRadius: data.length > 1 ? 0 : 3, ...style };
}
