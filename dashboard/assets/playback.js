// Plays back a run. The server renders each step with `data-frames`: [time, text length] samples
// of its stream. This script animates the text from them, and prefetches the next step.

// Longer idle periods between steps are shortened to this duration.
const MAX_GAP_MILLIS = 3000;

const [playButton, previousLink, nextLink, scrubber, timeOutput, speedSelect] = [
  "play", "previous", "next", "scrubber", "time-output", "speed",
].map((id) => document.getElementById(id));
const stepCount = Number(scrubber.max);
const stepCache = new Map();

let currentStep = parseStep(document);
let positionMillis = currentStep.length;
let requestedStep = currentStep.number;
let isPlaying = false;
let lastFrameTime = 0;

function parseStep(page) {
  const view = page.getElementById("step-view");
  const { step, start, duration, gap } = view.dataset;
  const blocks = [...view.querySelectorAll("[data-frames]")].map((block) => {
    const text = block.querySelector(".text");
    return { block, text, fullText: text.textContent, frames: JSON.parse(block.dataset.frames) };
  });
  const length = Math.max(1, +duration + Math.max(0, Math.min(+gap, MAX_GAP_MILLIS)));
  return { view, blocks, length, number: +step, start: +start, duration: +duration };
}

function fetchStep(step) {
  if (!stepCache.has(step)) {
    const page = fetch(`?step=${step}`).then((response) => response.text());
    const parseHtml = (html) => parseStep(new DOMParser().parseFromString(html, "text/html"));
    stepCache.set(step, page.then(parseHtml));
  }
  return stepCache.get(step);
}

// Displays `step` at `fraction` (0 to 1) of its playback length.
async function seekToStep(step, fraction) {
  requestedStep = step = Math.max(1, Math.min(step, stepCount));
  if (step !== currentStep.number) {
    // If the fetch fails, navigate to the step's page, which displays the error.
    const loadedStep = await fetchStep(step).catch(() => location.assign(`?step=${step}`));
    if (!loadedStep || requestedStep !== step) return;
    currentStep.view.replaceWith(loadedStep.view);
    currentStep = loadedStep;
    history.replaceState(null, "", `?step=${step}`);
  }
  for (const cachedStep of stepCache.keys()) {
    if (Math.abs(cachedStep - step) > 2) stepCache.delete(cachedStep);
  }
  if (isPlaying && step < stepCount) fetchStep(step + 1).catch(() => stepCache.delete(step + 1));
  positionMillis = fraction * currentStep.length;
  renderStep();
}

function interpolateLength(frames) {
  const nextIndex = frames.findIndex(([time]) => time > positionMillis);
  if (nextIndex <= 0) return nextIndex === 0 ? 0 : Infinity;
  const [[start, from], [end, to]] = [frames[nextIndex - 1], frames[nextIndex]];
  // If `from` is 0, the item has not started streaming, so do not interpolate.
  return from && Math.floor(from + ((to - from) * (positionMillis - start)) / (end - start));
}

function renderStep() {
  const isComplete = positionMillis >= currentStep.duration;
  for (const { block, text, fullText, frames } of currentStep.blocks) {
    const length = isComplete ? Infinity : interpolateLength(frames);
    block.hidden = length === 0;
    block.classList.toggle("streaming", length < fullText.length);
    text.textContent = fullText.slice(0, length);
  }
  currentStep.view.querySelector(".step-footer").hidden = !isComplete;
  scrubber.value = currentStep.number + Math.min(positionMillis / currentStep.length, 0.999);
  const seconds = ((currentStep.start + positionMillis) / 1000).toFixed(1);
  timeOutput.value = `Step ${currentStep.number} of ${stepCount} · ${seconds} s`;
}

function advancePlayback(now) {
  if (!isPlaying) return;
  // A background tab receives no animation frames, so clamp `elapsed` to avoid skipping ahead.
  const elapsed = Math.max(0, Math.min(now - lastFrameTime, 250));
  lastFrameTime = now;
  if (requestedStep === currentStep.number) {
    positionMillis = Math.min(positionMillis + elapsed * speedSelect.value, currentStep.length);
    renderStep();
    if (positionMillis === currentStep.length) {
      if (currentStep.number < stepCount) seekToStep(currentStep.number + 1, 0);
      else setPlaying(false);
    }
  }
  requestAnimationFrame(advancePlayback);
}

function setPlaying(playing) {
  isPlaying = playing;
  playButton.textContent = playing ? "Pause" : "Play";
  if (!playing) return;
  if (positionMillis >= currentStep.length) {
    seekToStep(currentStep.number === stepCount ? 1 : currentStep.number, 0);
  }
  lastFrameTime = performance.now();
  requestAnimationFrame(advancePlayback);
}

function navigateToStep(step, event) {
  event.preventDefault();
  setPlaying(false);
  seekToStep(step, 1);
}

playButton.addEventListener("click", () => setPlaying(!isPlaying));
previousLink.addEventListener("click", (event) => navigateToStep(requestedStep - 1, event));
nextLink.addEventListener("click", (event) => navigateToStep(requestedStep + 1, event));
scrubber.addEventListener("input", () => {
  seekToStep(Math.floor(scrubber.value), scrubber.value % 1);
});
document.addEventListener("click", (event) => {
  const link = event.target.closest("[data-target-step]");
  if (link) navigateToStep(Number(link.dataset.targetStep), event);
});
document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("[type=search], select")) return;
  if (event.key === "ArrowLeft") navigateToStep(requestedStep - 1, event);
  if (event.key === "ArrowRight") navigateToStep(requestedStep + 1, event);
  if (event.key === " " && !event.target.matches("button, summary")) {
    event.preventDefault();
    setPlaying(!isPlaying);
  }
});

Object.assign(scrubber, { step: "any", max: stepCount + 0.999 });
renderStep();
