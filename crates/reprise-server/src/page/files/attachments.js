// Text files and pictures in a message. A file is `{ name, text }`, and a picture `{ name, url }`.

import { fromTemplate } from "./dom.js";

export const PICTURE_URL = /^data:image\/(png|jpeg|webp|gif|bmp);base64,/;
/** The server's limits, in MiB. */
const [MAX_PICTURE, MAX_TEXT] = [32, 8];

/** Decodes UTF-8, or UTF-16 with a byte order mark, as Windows writes it. Anything else is an error. */
export async function readText(file) {
  const bytes = new Uint8Array(await file.arrayBuffer());
  const encoding = { "255,254": "utf-16le", "254,255": "utf-16be" }[bytes.subarray(0, 2)] ?? "utf-8";
  return new TextDecoder(encoding, { fatal: true }).decode(bytes);
}

function readUrl(file) {
  return new Promise((resolve, reject) => {
    const reader = new FileReader();
    reader.onload = () => resolve(reader.result);
    reader.onerror = () => reject(new Error(`${file.name} cannot be read.`));
    reader.readAsDataURL(file);
  });
}

export async function readAttachment(file) {
  const { name, size, type } = file;
  const isPicture = PICTURE_URL.test(`data:${type};base64,`);
  const most = isPicture ? MAX_PICTURE : MAX_TEXT;
  if (size > most * 2 ** 20) throw new Error(`${name} is over the limit of ${most} MiB. Attach a smaller file.`);
  if (isPicture) {
    const bitmap = await createImageBitmap(file).catch(() => null);
    if (!bitmap) throw new Error(`${name} is damaged, or not a picture. Save it again as PNG or JPEG.`);
    bitmap.close();
    return { name, url: await readUrl(file) };
  }
  const text = await readText(file).catch(() => null);
  if (text === null || text.includes("\0") || type === "application/pdf") {
    throw new Error(
      `${name} cannot be attached. Save it as text in UTF-8, or as a PNG, JPEG, WebP, GIF or BMP picture.`,
    );
  }
  if (!text.trim()) throw new Error(`${name} is empty.`);
  return { name, text };
}

/** A file's name, and its text in a Markdown fence that nothing in it can close. The command line writes the same. */
function fenced({ name, text }) {
  const longest = (text.match(/`+/g) ?? []).reduce((most, run) => Math.max(most, run.length), 2);
  const fence = "`".repeat(longest + 1);
  return `${name}:\n${fence}\n${text}${text.endsWith("\n") ? "" : "\n"}${fence}`;
}

/** A question's content in a request. Attachments come first, so that an edit of the text reuses their tokens. */
export function content({ content: question, attachments }) {
  const text = [...attachments.filter(({ url }) => !url).map(fenced), question].filter(Boolean).join("\n\n");
  const pictures = attachments.filter(({ url }) => url).map(({ url }) => ({ type: "image_url", image_url: { url } }));
  return pictures.length ? [...pictures, ...(text ? [{ type: "text", text }] : [])] : text;
}

/** Fills a list with attachments. If there is a `change`, each has a button that calls it with the others. */
export function showAttachments(list, attachments, change) {
  list.replaceChildren(
    ...attachments.map((attachment) => {
      const item = fromTemplate("attachment");
      const [picture, name, remove] = item.children;
      name.textContent = attachment.name;
      if (attachment.url) picture.src = attachment.url;
      else picture.remove();
      remove.ariaLabel = `Remove ${attachment.name}`;
      remove.onclick = () => change(attachments.filter((other) => other !== attachment));
      if (!change) remove.remove();
      return item;
    }),
  );
}
