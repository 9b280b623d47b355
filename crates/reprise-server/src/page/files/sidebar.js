// The list of chats: to open, search, rename, delete, export and import them.

import { chooseOnClick, find, fromTemplate, notify, say, showDialog } from "./dom.js";
import { changeChat, deleteChat, listChats, loadChat } from "./store.js";
import { listen } from "./tabs.js";
import { exportChats, importChats } from "./transfer.js";

const search = find("#search");
const narrow = matchMedia("(width < 56rem)");
let openId;
/** Counts the listings, so that one that is overtaken gives up. */
let listings = 0;
/** The JSON of what is listed. */
let listed;

/** On a narrow screen the list lies over the chat. */
function setOpen(isOpen) {
  find("nav").hidden = !isOpen;
  find("#toggle").ariaExpanded = isOpen;
  find("#chat").inert = isOpen && narrow.matches;
  find("#shade").hidden = !find("#chat").inert;
}

async function matches({ id, title }, words) {
  const isIn = (texts) => words.every((word) => texts.some((text) => text?.toLowerCase().includes(word)));
  if (isIn([title])) return true;
  const { messages = [] } = (await loadChat(id)) ?? {};
  const attached = messages.flatMap(({ attachments = [] }) => attachments);
  return isIn([
    title,
    ...messages.map(({ content }) => content),
    ...attached.flatMap(({ name, text }) => [name, text]),
  ]);
}

async function refresh() {
  const [listing, chats] = [++listings, []];
  const words = search.value.toLowerCase().split(/\s+/).filter(Boolean);
  for (const chat of await listChats()) {
    if (await matches(chat, words)) chats.push({ id: chat.id, title: chat.title });
    if (listing !== listings) return;
  }
  say(
    find("#no-chats"),
    chats.length ? "" : words.length ? "No chat has these words." : "Chats are kept in this browser.",
  );
  find("#export").disabled = chats.length === 0 && words.length === 0;
  if (listed !== JSON.stringify(chats)) {
    const focused = document.activeElement.closest("#chats li")?.firstChild.hash;
    find("#chats").replaceChildren(...chats.map(row));
    if (focused) (find(`#chats a[href="${focused}"]`) ?? search).focus();
  }
  listed = JSON.stringify(chats);
  markOpenChat(openId);
}

function row(chat) {
  const item = fromTemplate("row");
  const [link, button] = item.children;
  Object.assign(link, { href: `#${chat.id}`, textContent: chat.title, title: chat.title });
  button.ariaLabel = `Options for ${chat.title}`;
  button.onclick = () => manage(chat);
  return item;
}

async function manage({ id, title }) {
  const input = find("#manage input");
  input.value = title;
  const action = await showDialog(find("#manage"));
  if (action === "rename") await changeChat(id, { title: input.value.trim() });
  if (action === "export") await exportChats([id], title);
  if (action === "delete") {
    find("#confirm q").textContent = title;
    if (await showDialog(find("#confirm"))) await deleteChat(id);
  }
}

export function markOpenChat(id) {
  openId = id;
  for (const link of find("#chats").querySelectorAll("a")) link.ariaCurrent = link.hash === `#${id}` ? "page" : null;
  document.title = [find("#chats [aria-current]")?.textContent, "reprise"].filter(Boolean).join(" · ");
}

export function startSidebar() {
  const closeIfNarrow = () => {
    if (!narrow.matches) return;
    setOpen(false);
    find("#toggle").focus();
  };
  narrow.onchange = () => setOpen(!narrow.matches);
  find("#toggle").onclick = () => {
    setOpen(find("nav").hidden);
    if (narrow.matches) find("#close").focus();
  };
  find("#shade").onclick = find("#close").onclick = closeIfNarrow;
  find("nav").addEventListener("keydown", ({ key }) => key === "Escape" && closeIfNarrow());
  find("#chats").addEventListener("click", ({ target }) => target.closest("a") && closeIfNarrow());
  search.oninput = refresh;
  find("#export").onclick = async () =>
    exportChats(
      (await listChats()).map(({ id }) => id),
      "reprise-chats",
    );
  chooseOnClick(find("#import"), find("#imported"), async (files) => {
    notify((await Promise.all(files.map(importChats))).join(" "));
    closeIfNarrow();
  });
  for (const topic of ["added", "listed", "deleted"]) listen(topic, refresh);
  narrow.onchange();
  refresh();
}
