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
/** What is on its way into the store, or was refused there, by its id. This tab still shows and exports it. */
const [unsavedChats, unsavedMessages] = [new Map(), new Map()];
const unsavedIn = (chat) => [...unsavedMessages.values()].filter(({ message }) => message.chat === chat);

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
    notify(
      `The browser is not saving chats (${cause?.name}), so what is new lasts only until this tab is closed or reloaded. ${remedy}, or export it.`,
    );
  }
}

/** The keys that start with these parts. A list sorts after every string. */
const startingWith = (...parts) => IDBKeyRange.bound(parts, [...parts, []]);

/** A record as it is stored, with what could not be stored in the place of what it changes. */
const overlay = (stored, own) => [
  ...new Map([...(stored ?? []), ...own].map((record) => [record.id, record])).values(),
];

export async function listChats() {
  const stored = await transact("readonly", ({ chats }) => result(chats.getAll()));
  return overlay(stored, unsavedChats.values()).sort((one, other) => other.updated - one.updated);
}

/** Resolves to a chat's record with its `messages`, oldest first, if there is such a chat. */
export async function loadChat(id) {
  const read = ({ chats, messages }) => Promise.all([result(chats.get(id)), result(messages.getAll(startingWith(id)))]);
  const [chat = unsavedChats.get(id), stored] = (await transact("readonly", read)) ?? [];
  const messages = overlay(
    stored,
    unsavedIn(id).map(({ message }) => message),
  );
  return chat && { ...chat, messages: messages.sort((one, other) => one.created - other.created) };
}

/** It is written with its first message. */
export function createChat(chat) {
  unsavedChats.set(chat.id, chat);
}

/** Adds what is missing of all these chats or of none, and overwrites nothing. Resolves to how many had anything new. */
export async function addChats(given) {
  const added = await transact("readwrite", async ({ chats, messages }) => {
    const changed = [];
    for (const { messages: own, ...chat } of given) {
      const [count, keys] = await Promise.all([
        result(chats.count(chat.id)),
        result(messages.getAllKeys(startingWith(chat.id))),
      ]);
      const known = new Set(keys.map(([, id]) => id));
      const missing = own.filter(({ id }) => !known.has(id));
      if (count === 0) chats.add(chat);
      for (const message of missing) messages.add({ ...message, chat: chat.id });
      if (count === 0 || missing.length > 0) changed.push(chat.id);
    }
    return changed;
  });
  if (added) tellAll("added", added);
  return added?.length;
}

/** Changes only the fields, settings and choices that are given. */
export async function changeChat(id, { settings, chosen, ...fields }) {
  const change = (chat) => {
    Object.assign(chat.settings, settings);
    Object.assign(chat.chosen, chosen);
    return Object.assign(chat, fields);
  };
  if (unsavedChats.has(id)) change(unsavedChats.get(id));
  await transact("readwrite", async ({ chats }) => {
    const chat = await result(chats.get(id));
    if (chat) chats.put(change(chat));
  });
  if (settings) tellOthers("settings", { id, settings });
  if (Object.keys(fields).length > 0) tellAll("listed", id);
}

export async function deleteChat(id) {
  await transact("readwrite", ({ chats, messages, drafts }) => {
    chats.delete(id);
    messages.delete(startingWith(id));
    drafts.delete(startingWith(id));
  });
  unsavedChats.delete(id);
  for (const { message } of unsavedIn(id)) unsavedMessages.delete(message.id);
  tellAll("deleted", id);
}

/** Writes a message together with all of its chat that is still unsaved, so that none is ever stored without its parent. */
export async function saveMessage(message) {
  const id = message.chat;
  unsavedMessages.set(message.id, { message });
  const entries = unsavedIn(id);
  const isKept = await transact("readwrite", async ({ chats, messages }) => {
    const exists = await result(chats.count(id));
    // Another tab has deleted the chat.
    if (!exists && !unsavedChats.has(id)) return false;
    if (!exists) chats.add(unsavedChats.get(id));
    for (const entry of entries) messages.put(entry.message);
    return true;
  });
  if (isKept === undefined) return;
  unsavedChats.delete(id);
  // One that has changed meanwhile has a new entry, which stays.
  for (const entry of entries.filter((entry) => unsavedMessages.get(entry.message.id) === entry)) {
    unsavedMessages.delete(entry.message.id);
  }
  if (isKept) for (const entry of entries) tellOthers("message", entry.message);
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
