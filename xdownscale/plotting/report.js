"use strict";
const slider = document.getElementById("step");
if (slider) {
  const play = document.getElementById("play");
  const steps = Number(slider.max) + 1;
  let timer = null;

  const show = () => {
    for (const image of document.querySelectorAll("img[data-step]")) {
      image.hidden = image.dataset.step !== slider.value;
    }
    document.getElementById("position").textContent = `${slider.valueAsNumber + 1} of ${steps}`;
  };
  const advance = () => {
    slider.value = (slider.valueAsNumber + 1) % steps;
    show();
  };

  slider.addEventListener("input", show);
  play.addEventListener("click", () => {
    clearInterval(timer);
    timer = timer === null ? setInterval(advance, 500) : null;
    play.textContent = timer === null ? "Play" : "Pause";
  });
  show();
}
