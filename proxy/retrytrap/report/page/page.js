// Shows one page of a timeline at a time. It only moves nodes, and never parses text as markup.
const PAGE = 100;

function setUp(timeline) {
  if (timeline.dataset.ready) return;
  timeline.dataset.ready = "yes";
  const all = [...timeline.querySelectorAll("template")].flatMap((page) => [...page.content.children]);
  const [filter, status] = ["input", "output"].map((name) => timeline.querySelector(name));
  const buttons = [...timeline.querySelectorAll("button")];
  let matches = all;
  let texts;
  let start = 0;
  const canStep = (button) => matches[start + PAGE * button.dataset.step] !== undefined;

  function draw() {
    const shown = matches.slice(start, start + PAGE);
    timeline.querySelector(".rows").replaceChildren(...shown);
    status.value = shown.length ? `${start + 1} to ${start + shown.length} of ${matches.length}` : "nothing matches";
    for (const button of buttons) button.setAttribute("aria-disabled", !canStep(button));
  }

  filter.addEventListener("input", () => {
    texts ??= all.map((row) => row.textContent.toLowerCase());
    const wanted = filter.value.toLowerCase();
    matches = all.filter((_, index) => texts[index].includes(wanted));
    start = 0;
    draw();
  });
  for (const button of buttons) {
    button.addEventListener("click", () => {
      if (canStep(button)) start += PAGE * button.dataset.step;
      draw();
    });
  }
  timeline.querySelector(".tools").hidden = all.length < 10;
  draw();
}

function openTarget() {
  const card = document.getElementById(decodeURIComponent(location.hash.slice(1)));
  if (card) {
    card.open = true;
    card.querySelector("summary").focus();
  }
}

for (const timeline of document.querySelectorAll(".timeline")) {
  const card = timeline.closest("details");
  if (card.open) setUp(timeline);
  card.addEventListener("toggle", () => setUp(timeline));
}
addEventListener("hashchange", openTarget);
openTarget();
