// Comforts only: every page works without this script.
"use strict";

const all = (selector) => [...document.querySelectorAll(selector)];
const announce = (text) => (document.querySelector("[data-announcer]").textContent = text);

// Copying a command. The clipboard's own interface exists only over TLS and on loopback.
for (const button of all("[data-copy]")) {
  button.hidden = false;
  button.addEventListener("click", async () => {
    const code = button.closest("section").querySelector("code");
    let copied = true;
    try {
      await navigator.clipboard.writeText(code.textContent);
    } catch {
      getSelection().selectAllChildren(code);
      copied = document.execCommand("copy");
    }
    announce((button.textContent = copied ? "Copied" : "Selected: now copy it"));
    setTimeout(() => (button.textContent = "Copy"), 2500);
  });
}

// A file is sent as soon as it is chosen, or dropped anywhere on the page.
for (const zone of all("[data-drop]")) {
  const input = zone.querySelector("input");
  input.addEventListener("change", () => input.files.length && input.form.requestSubmit());
  document.addEventListener("dragover", (event) => {
    if (!event.dataTransfer.types.includes("Files")) return;
    event.preventDefault();
    zone.classList.add("over");
  });
  document.addEventListener("dragleave", () => zone.classList.remove("over"));
  document.addEventListener("drop", (event) => {
    if (!event.dataTransfer.files.length) return;
    event.preventDefault();
    zone.classList.remove("over");
    const first = new DataTransfer();
    first.items.add(event.dataTransfer.files[0]);
    input.files = first.files;
    input.form.requestSubmit();
  });
}

// A slow form says that it is busy, and a double click sends it once.
for (const form of all("form[data-busy]")) {
  const button = form.querySelector("button.primary");
  const label = button.textContent;
  let sentAt = -Infinity;
  form.addEventListener("submit", (event) => {
    if (event.timeStamp - sentAt < 2000) return event.preventDefault();
    sentAt = event.timeStamp;
    button.classList.add("busy");
    announce((button.textContent = form.dataset.busy));
  });
  addEventListener("pageshow", () => {
    sentAt = -Infinity;
    button.classList.remove("busy");
    button.textContent = label;
  });
}

// The second click of a double click may land on the next page, where it must not press another form's button.
for (const button of all("form[method=post] button")) {
  button.addEventListener("click", (event) => event.detail > 1 && event.preventDefault());
}

// Back then leads to the form with the token that it had, so that sending it again records nothing twice.
for (const form of all("form[data-once]")) {
  form.addEventListener("submit", () => location.search.includes("result=") || history.replaceState(null, "", form.action));
}

// Saying so when a model's name is in use.
for (const input of all("input[list=names]")) {
  const names = [...input.list.options].map((option) => option.value);
  const note = document.getElementById("taken");
  input.addEventListener("input", () => (note.hidden = !names.includes(input.value.trim())));
}

// Of the options of a fit, those that the kind of model would refuse are put away, unless they are set.
for (const family of all("select[name=family]:has([data-refuses])")) {
  const tidy = () => {
    const refused = (family.selectedOptions[0].dataset.refuses ?? "").split(" ");
    for (const option of all("[data-option]:not(.named)")) {
      option.hidden = refused.includes(option.dataset.option) && !option.querySelector("input, select").value;
    }
  };
  family.addEventListener("change", tidy);
  addEventListener("pageshow", tidy);
}

// There is always room for one more pair.
for (const pairs of all("[data-pairs]")) {
  const blank = pairs.lastElementChild.cloneNode(true);
  pairs.addEventListener("change", (event) => pairs.lastElementChild.contains(event.target) && pairs.append(blank.cloneNode(true)));
}

// A plot that cannot be drawn leaves its link, which leads to the reason.
for (const image of all(".plot img")) {
  const fail = () => {
    image.parentElement.classList.add("empty");
    image.replaceWith("This plot could not be drawn. See why.");
  };
  image.addEventListener("error", fail);
  if (image.loading !== "lazy" && image.complete && !image.naturalWidth) fail();
}

// A job's page asks for itself again, ever less often, until the answer is another page.
async function follow(bar, stage) {
  // A reload would undo a click whose page is still on its way. The wait has an end, for one who stops and stays.
  let leavingUntil = 0;
  addEventListener("beforeunload", () => (leavingUntil = performance.now() + 30_000));
  addEventListener("pageshow", (event) => event.persisted && (leavingUntil = 0));
  for (let pause = 300; ; pause = Math.min(pause * 1.2, 2500)) {
    await new Promise((resume) => setTimeout(resume, pause));
    let words = "The service is not answering. Still trying…";
    try {
      const response = await fetch(location.href, { redirect: "manual" });
      if (response.status === 429) continue;
      if (response.status < 500) {
        const page = new DOMParser().parseFromString(await response.text(), "text/html");
        if (!page.querySelector("[data-live]")) {
          if (performance.now() < leavingUntil) continue;
          return location.reload();
        }
        bar.value = page.querySelector("[data-live]").value;
        words = page.querySelector("[data-stage]").textContent;
      }
    } catch {
      // A replica may be restarting.
    }
    if (stage.textContent !== words) stage.textContent = words;
  }
}
for (const bar of all("[data-live]")) follow(bar, document.querySelector("[data-stage]"));
