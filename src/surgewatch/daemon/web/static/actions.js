// A button asks first, naming its object, and then says how it went.
const ACTION_PATIENCE_MS = 60000;
const dialog = document.querySelector("dialog");
const form = dialog?.querySelector("form");
const outcome = document.getElementById("outcome");
let action;

function showFields() {
  const isOffered = action.form === "offer";
  const wanted = isOffered && form.elements.also_silence.checked ? "silence" : action.form;
  document.getElementById("offer").hidden = !isOffered;
  for (const fields of form.querySelectorAll("fieldset")) fields.hidden = fields.disabled = fields.name !== wanted;
}

function ask(wanted) {
  action = wanted;
  form.reset();
  for (const field of form.querySelectorAll("fieldset [name]")) field.value = action.values[field.name] ?? field.value;
  for (const part of ["question", "consequence"]) document.getElementById(part).textContent = action[part];
  document.getElementById("failure").textContent = "";
  form.elements.confirm.textContent = action.word;
  showFields();
  dialog.showModal();
}

async function send(method, path, fields) {
  let answer;
  try {
    answer = await request(path, { method, body: fields && JSON.stringify(fields) }, ACTION_PATIENCE_MS);
  } catch {
    throw new Error("The service does not answer, so it is not known whether this was done. It is safe to try again.");
  }
  if (answer.status === 401) throw new Error(TOKEN_REFUSED);
  const text = await answer.text();
  const result = answer.headers.get("Content-Type") === "application/json" ? JSON.parse(text) : { detail: text };
  if (!answer.ok) throw new Error(`It failed: ${result.detail}`);
  return result.done ?? result;
}

async function carryOut(event) {
  event.preventDefault();
  const { also_silence, ...fields } = Object.fromEntries([...new FormData(form)].filter(([, value]) => value));
  const { method, path, form: kind } = action;
  form.elements.confirm.disabled = true;
  const done = [];
  try {
    if (also_silence) done.push(...(await send("POST", "api/silences", fields)));
    done.push(...(await send(method, path, ["silence", "ban"].includes(kind) ? fields : undefined)));
    dialog.close();
    report(done.join(" ") || "It was so already.");
  } catch (error) {
    const text = [...done, error.message].join(" ");
    if (dialog.open) document.getElementById("failure").textContent = text;
    else report(text);
  }
  form.elements.confirm.disabled = false;
  refresh();
}

function report(text) {
  outcome.querySelector("span").textContent = text;
  outcome.hidden = false;
}

outcome.querySelector("button").addEventListener("click", () => (outcome.hidden = true));

if (dialog) {
  // The second click of a double click must not land on whatever has just appeared under it.
  document.addEventListener("click", (event) => {
    if (event.detail > 1 && event.target.closest("button, dialog")) {
      event.preventDefault();
      event.stopPropagation();
    }
  }, { capture: true });
  document.addEventListener("click", ({ target }) => target.dataset.action && ask(JSON.parse(target.dataset.action)));
  form.elements.also_silence.addEventListener("change", showFields);
  form.elements.cancel.addEventListener("click", () => dialog.close());
  form.addEventListener("submit", carryOut);
}
