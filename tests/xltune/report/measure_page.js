// Measures the report that is open. The script's value is the result.

const canvas = document.createElement("canvas").getContext("2d", { willReadFrequently: true });

// Of colours that are painted over each other.
function luminance(colours) {
  for (const colour of colours) {
    canvas.fillStyle = colour;
    canvas.fillRect(0, 0, 1, 1);
  }
  const [red, green, blue] = [...canvas.getImageData(0, 0, 1, 1).data].map((byte) =>
    byte <= 10 ? byte / 255 / 12.92 : ((byte / 255 + 0.055) / 1.055) ** 2.4);
  return 0.2126 * red + 0.7152 * green + 0.0722 * blue;
}

function measure(view) {
  const all = (selector) => [...view.document.querySelectorAll(selector)];
  const style = (element) => view.getComputedStyle(element);
  const box = (element) => element.getBoundingClientRect();
  const behind = (element) => (element ? [...behind(element.parentElement), style(element).backgroundColor] : []);
  const contrast = (colour, element) => {
    const both = [luminance([colour]), luminance(behind(element))];
    return (Math.max(...both) + 0.05) / (Math.min(...both) + 0.05);
  };
  const stepEnds = box(all(".verdict")[0]).bottom, answersEnd = box(all(".opening")[0]).bottom;
  for (const details of all("details")) details.open = true;
  const withText = all("main :not(title)").filter((one) => [...one.childNodes].some((node) => node.nodeType == 3 && node.data.trim()));
  const edge = view.document.documentElement.clientWidth;
  return {
    isDark: luminance(behind(view.document.body)) < 0.1,
    requests: view.performance.getEntriesByType("resource").length,
    stepEnds,
    answersEnd,
    tooWide: withText
      .filter((one) => !one.closest(".scroll") && (box(one).left < 0 || box(one).right > edge))
      .map((one) => one.textContent.slice(0, 40)),
    textContrast: Math.min(...withText.map((one) => contrast(style(one)[one.closest("svg") ? "fill" : "color"], one.closest("svg") ?? one))),
    barContrast: Math.min(...all(".bar rect").map((one) => contrast(style(one).fill, one.closest(".bar").parentElement))),
    pairsApart: [...new Set(all(".pair").map(({ children: [first, second] }) => box(first).bottom <= box(second).top))],
  };
}

measure(window);
