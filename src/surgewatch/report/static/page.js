Chart.defaults.animation = false;
Chart.defaults.maintainAspectRatio = false;
Chart.defaults.color = getComputedStyle(document.querySelector("header p")).color;
Chart.defaults.borderColor = "#8884";

function area(label, data, color) {
  const style = { borderColor: color, backgroundColor: color + "33", borderWidth: 1.5 };
  return { label, data, fill: true, pointRadius: data.length > 1 ? 0 : 3, ...style };
}
