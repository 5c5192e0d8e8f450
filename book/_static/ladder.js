// What the book adds to ladderkit's stored outputs: sliders, answer boxes, and printing.

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// An experiment is stored states, as ladderkit/experiments/stored.py writes them.
function addSliders(experiment) {
  const { stops, start, frames, pieces } = JSON.parse(experiment.querySelector("script").textContent);
  if (!frames) return;
  const view = experiment.querySelector(".lk-frame");
  const spoken = element("p", { className: "visually-hidden", ariaLive: "polite" });
  const controls = Object.entries(stops).map(([name, labels], index) => {
    const slider = element("input", { type: "range", min: 0, max: labels.length - 1, ariaLabel: name });
    slider.value = labels.indexOf(start[index]);
    const readout = element("span", { ariaHidden: "true" });
    return { slider, readout, labels, row: element("label", {}, element("span", {}, name), slider, readout) };
  });

  const show = () => {
    const state = controls.map(({ slider, readout, labels }) => {
      slider.ariaValueText = readout.textContent = labels[slider.valueAsNumber];
      return readout.textContent;
    });
    const frame = frames[state.join(" ")];
    view.innerHTML = frame
      ? frame.map((index) => pieces[index]).join("")
      : '<p class="lk-speed">This state was not recorded. Run the chapter to try it.</p>';
  };
  const panel = element("div", { className: "lk-controls" }, ...controls.map(({ row }) => row));
  panel.addEventListener("input", () => {
    show();
    const headline = view.querySelector(".lk-speed, .lk-problem");
    spoken.textContent = headline?.textContent ?? view.querySelector("img")?.alt ?? "";
  });
  const note = experiment.querySelector(":scope > .lk-note");
  note.textContent = "These states are stored, some without their pictures. Run the chapter to draw any.";
  experiment.append(note);
  experiment.prepend(panel, spoken);
  show();
}

// As in ladderkit/exercises/predictions.py
const NUMBER = /^[x×]?\s*([-+]?(?:\d{1,3}(?:,\d{3})+|\d+)(?:\.\d*)?)\s*(?:x|×|times)?$/;

function isRight(guess, { answer, tolerance }) {
  const number = NUMBER.exec(guess.toLowerCase());
  if (!number || Number.isNaN(Number(answer))) return guess.toLowerCase() === answer.toLowerCase();
  const off = Math.abs(Number(number[1].replaceAll(",", "")) - Number(answer));
  return off <= Math.max(Number(tolerance), 1e-9) * Math.abs(Number(answer));
}

function addAnswerBox(prediction) {
  const answer = prediction.querySelector("details");
  const box = element("input", { type: "text", size: 8, required: true, autocomplete: "off" });
  const verdict = element("b", { role: "status" });
  const form = element("form", {}, element("label", {}, "Your prediction ", box));
  form.append(element("button", {}, "Check"), verdict);
  form.addEventListener("submit", (event) => {
    event.preventDefault();
    const guess = box.value.trim();
    if (!guess) return;
    const right = isRight(guess, prediction.dataset);
    verdict.textContent = right ? `Right: ${guess}.` : `Not ${guess}. Try again.`;
    answer.classList.remove("lk-unasked");
    answer.open ||= right;
  });
  answer.classList.add("lk-unasked");
  prediction.querySelector("p").replaceWith(form);
}

// Paper cannot be unfolded, and is white. The grader's folds stay shut: they hold whole solutions.
let undoPrinting = null;

function preparePrinting() {
  if (undoPrinting) return;
  const root = document.documentElement.dataset;
  const theme = root.theme;
  const shut = [...document.querySelectorAll(".bd-article details:not([open], .lk-fold, .hide)")];
  root.theme = "light";
  for (const fold of shut) fold.open = true;
  undoPrinting = () => {
    root.theme = theme;
    for (const fold of shut) fold.open = false;
    undoPrinting = null;
  };
}

window.addEventListener("beforeprint", preparePrinting);
window.addEventListener("afterprint", () => undoPrinting?.());
matchMedia("print").addEventListener("change", ({ matches }) => {
  if (matches) preparePrinting();
  else undoPrinting?.();
});

document.addEventListener("DOMContentLoaded", () => {
  document.querySelectorAll(".lk-frames").forEach(addSliders);
  document.querySelectorAll(".lk-prediction").forEach(addAnswerBox);
});
