// Finding runs by what the server keeps no index of: their words, their day, and who answered.

import { get, query } from "./api.js";
import { textOf } from "./content.js";

export const PAGE = 50;
const BATCH = 200;
const MAX_READ = 2000;

const folded = (text) => text.normalize("NFKD").replace(/\p{M}/gu, "").toLowerCase();
const wordsIn = (part) => (part.type === "call" ? JSON.stringify(part.arguments ?? {}) : part.type === "result" ? part.text : "");
const wordsOf = (run) => [
  run.run_id, run.conversation, run.text,
  ...run.new_messages.flatMap((message) => [textOf(message), ...message.parts.map(wordsIn)]),
].join("\n");

export const isSearch = ({ text, agent, conversation, from, to }) => Boolean(text || agent || conversation || from || to);

/** A page of `runs`, newest first. If there may be more, `after` is where to go on from. */
export async function findRuns({ text = "", agent, conversation = "", from, to, status, owner, feedback, after }, signal) {
  const words = folded(text).split(/\s+/);
  const since = from ? new Date(`${from}T00:00`) : -Infinity;
  const until = to ? new Date(`${to}T23:59:59.999`) : Infinity;
  const matches = (run) => {
    const [said, began] = [text && folded(wordsOf(run)), new Date(run.created_at)];
    return began >= since && began <= until && words.every((word) => said.includes(word))
      && folded(run.conversation).includes(folded(conversation)) && (!agent || [run.target, run.agent].includes(agent));
  };
  const list = (filters) => get(`runs${query({ status, owner, feedback, after, ...filters })}`, signal);

  // A conversation's whole name is in the index, and so is found however old it is.
  const isWholeName = conversation && (await get(`runs${query({ conversation, owner, limit: 1 })}`, signal)).length;
  const named = isWholeName ? conversation : "";
  const limit = isSearch({ text, agent, conversation, from, to }) ? BATCH : PAGE;
  const runs = [];
  for (let read = 0; read < MAX_READ; read += limit) {
    const batch = await list({ conversation: named, limit });
    runs.push(...batch.filter(matches));
    if (runs.length >= PAGE) return { runs: runs.slice(0, PAGE), after: runs[PAGE - 1].run_id };
    if (batch.length < limit || batch.every((run) => new Date(run.created_at) < since)) return { runs };
    after = batch.at(-1).run_id;
  }
  return { runs, after, read: MAX_READ };
}
