// The chats in the browser's IndexedDB. docs/page.md describes the records.
//
// Tabs cannot overwrite each other: a message is written only by the tab that made it, a draft only by its owner, and a
// chat's own record is read and changed in one transaction.

import { notify } from "./dom.js";
import { tellAll, tellOthers } from "./tabs.js";

const VERSION = 1;

function result(request) {
  return new Promise((resolve, reject) => {
    request.onsuccess = () => resolve(request.result);
    request.onerror = () => reject(request.error);
  });
}

let opened;

async function open() {
  const request = indexedDB.open("reprise", VERSION);
  request.onupgradeneeded = () => {
    request.result.createObjectStore("chats", { keyPath: "id" });
    request.result.createObjectStore("messages", { keyPath: ["chat", "id"] });
    request.result.createObjectStore("drafts", { keyPath: ["chat", "tab", "part"] });
  };
  const database = await result(request);
  // A later version of the page, in another tab, could not start otherwise.
  database.onversionchange = () => database.close();
  return database;
}

/** Runs `work` on the stores, as one transaction. If the browser refuses, it says so and resolves to nothing. */
async function transact(mode, work) {
  try {
    opened ??= open();
    const database = await opened;
    const transaction = database.transaction(database.objectStoreNames, mode);
    const stores = Array.from(database.objectStoreNames, (name) => [name, transaction.objectStore(name)]);
    const done = new Promise((resolve, reject) => {
      transaction.oncomplete = resolve;
      transaction.onabort = () => reject(transaction.error);
    });
    const [value] = await Promise.all([work(Object.fromEntries(stores)), done]);
    return value;
  } catch (cause) {
    const remedy = cause?.name === "QuotaExceededError" ? "Delete some old chats" : "Let this site store data";
    notify(`The browser is not saving chats (${cause?.name}), so what is new lasts only in this tab. ${remedy}.`);
  }
}

/** The keys that start with these parts. A list sorts after every string. */
const startingWith = (...parts) => IDBKeyRange.bound(parts, [...parts, []]);

export async function listChats() {
  const all = await transact("readonly", ({ chats }) => result(chats.getAll()));
  return (all ?? []).sort((one, other) => other.updated - one.updated);
}

/** Resolves to a chat's record with its `messages`, oldest first, if there is such a chat. */
export function loadChat(id) {
  return transact("readonly", async ({ chats, messages }) => {
    const [chat, own] = await Promise.all([result(chats.get(id)), result(messages.getAll(startingWith(id)))]);
    return chat && { ...chat, messages: own.sort((one, other) => one.created - other.created) };
  });
}

/** Adds what is missing of a chat, and overwrites nothing. Resolves to the number of new records. */
export async function addChat({ messages: given, ...chat }) {
  const added = await transact("readwrite", async ({ chats, messages }) => {
    const isNew = !(await result(chats.count(chat.id)));
    const known = new Set((await result(messages.getAllKeys(startingWith(chat.id)))).map(([, id]) => id));
    const missing = given.filter(({ id }) => !known.has(id));
    if (isNew) chats.add(chat);
    for (const message of missing) messages.add({ ...message, chat: chat.id });
    return Number(isNew) + missing.length;
  });
  tellAll("added", chat.id);
  return added;
}

/** Changes only the fields, settings and choices that are given. */
export async function changeChat(id, { settings, chosen, ...fields }) {
  const changed = await transact("readwrite", async ({ chats }) => {
    const chat = await result(chats.get(id));
    if (!chat) return;
    Object.assign(chat.settings, settings);
    Object.assign(chat.chosen, chosen);
    chats.put(Object.assign(chat, fields));
    return chat;
  });
  if (!changed) return;
  if (settings) tellOthers("settings", { id, settings });
  tellAll("changed", id);
}

export async function deleteChat(id) {
  const isDeleted = await transact("readwrite", ({ chats, messages, drafts }) => {
    chats.delete(id);
    messages.delete(startingWith(id));
    drafts.delete(startingWith(id));
    return true;
  });
  if (isDeleted) tellAll("deleted", id);
}

/** Resolves to whether it was saved, which it is not in a chat that has been deleted. */
export async function saveMessage(message) {
  const isSaved = await transact("readwrite", async ({ chats, messages }) => {
    return (await result(chats.count(message.chat))) && messages.put(message);
  });
  if (isSaved) tellOthers("message", message);
  return Boolean(isSaved);
}

/** An empty part has no record. */
export function saveDraft(chat, tab, part, value) {
  return transact("readwrite", ({ drafts }) => {
    const isEmpty = (value.length ?? Object.keys(value).length) === 0;
    if (isEmpty) drafts.delete([chat, tab, part]);
    else drafts.put({ chat, tab, part, value, updated: Date.now() });
  });
}

/** The tabs that have a draft for a chat, the latest first. */
export async function draftOwners(chat) {
  const parts = await transact("readonly", ({ drafts }) => result(drafts.getAll(startingWith(chat))));
  return [...new Set((parts ?? []).sort((one, other) => other.updated - one.updated).map(({ tab }) => tab))];
}

/** Gives a draft another owner, if it is still `wanted` when its turn comes. Resolves to its parts. */
export function moveDraft(chat, from, to, isWanted) {
  return transact("readwrite", async ({ drafts }) => {
    const parts = await result(drafts.getAll(startingWith(chat, from)));
    if (!isWanted()) return;
    drafts.delete(startingWith(chat, from));
    for (const part of parts) drafts.put({ ...part, tab: to });
    return Object.fromEntries(parts.map(({ part, value }) => [part, value]));
  });
}
