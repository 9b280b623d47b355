// A chat's system prompt and sampling settings. The form's fields have the names of the request's.

import { find, showDialog } from "./dom.js";

const form = find("#settings form");
const fields = [...form.elements].filter(({ name }) => name);

/** The type of each setting that the form has. */
export const SETTING_TYPES = Object.fromEntries(
  fields.map(({ name, type }) => [name, type === "number" ? "number" : "string"]),
);

/** Each valid change is passed on at once, so closing the dialog or the tab loses none. */
export function editSettings(settings, change) {
  for (const field of fields) field.value = settings[field.name] ?? "";
  form.oninput = ({ target: { name, type, value, validity } }) => {
    if (validity.valid) change({ [name]: value === "" ? undefined : type === "number" ? Number(value) : value });
  };
  return showDialog(find("#settings"));
}

export function requestOptions(settings) {
  const numbers = fields.filter(({ type }) => type === "number").map(({ name }) => [name, settings[name]]);
  const { reasoning } = settings;
  const switched = { on: { thinking: true }, off: { thinking: false } }[reasoning];
  return { ...Object.fromEntries(numbers), ...(switched ?? { reasoning_effort: reasoning }) };
}

export const hasOwnSettings = (settings) => fields.some(({ name }) => settings[name] !== undefined);
