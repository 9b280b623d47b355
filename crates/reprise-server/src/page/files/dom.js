// Small helpers for the document. Nothing on the page is ever parsed as HTML.

export const find = (selector) => document.querySelector(selector);

export function fromTemplate(id) {
  return document.getElementById(id).content.firstElementChild.cloneNode(true);
}

/** Hides an element that has nothing to say. The same text is left alone, and so is a selection in it. */
export function say(node, text) {
  if (node.textContent !== (text ?? "")) node.textContent = text ?? "";
  node.hidden = !text;
}

/** Shows a message above the message box, until it is dismissed. */
export function notify(text) {
  find("#notice p").textContent = text;
  find("#notice").hidden = !text;
}

/** Enter submits, and Shift-Enter starts a line. A phone's keyboard has no Shift-Enter, so there Enter does that. */
export function submitOnEnter(textarea) {
  textarea.addEventListener("keydown", (event) => {
    if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
    if (matchMedia("(pointer: coarse)").matches) return;
    event.preventDefault();
    textarea.form.requestSubmit();
  });
}

/** Resolves to the value of the button that closes the dialog, or to "". */
export function showDialog(dialog) {
  dialog.returnValue = "";
  dialog.showModal();
  return new Promise((resolve) => dialog.addEventListener("close", () => resolve(dialog.returnValue), { once: true }));
}

/** `navigator.clipboard` is missing where the page comes over HTTP from another machine, so this uses the older way. */
export function copyOnClick(button, text) {
  const label = button.textContent;
  button.onclick = () => {
    document.oncopy = (event) => {
      event.clipboardData.setData("text/plain", text());
      event.preventDefault();
    };
    button.textContent = document.execCommand("copy") ? "Copied" : "Not copied";
    document.oncopy = null;
    setTimeout(() => (button.textContent = label), 1500);
  };
}

/** Has `button` open the browser's choice of files. */
export function chooseOnClick(button, input, take) {
  button.onclick = () => input.click();
  input.onchange = () => {
    take([...input.files]);
    input.value = "";
  };
}

export const pause = (milliseconds) => new Promise((resolve) => setTimeout(resolve, milliseconds));

export const count = (number, noun) => `${number.toLocaleString("en")} ${noun}${number === 1 ? "" : "s"}`;
