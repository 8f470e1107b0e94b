// Requests to the server. Each carries the token, as a cookie would also go to the machine's other ports.
"use strict";

const TOKEN = new URLSearchParams(location.search).get("token");
const PATIENCE_MS = 60_000;

const addressOf = (path, query = {}) => `${path}?${new URLSearchParams([...new URLSearchParams(query), ["token", TOKEN]])}`;

/** The server's answer. Any failure is an `Error` with a message for the person. */
async function ask(path, { query, body } = {}) {
  const sending = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  let response, answer;
  try {
    response = await fetch(addressOf(path, query), { ...sending, priority: "high", signal: AbortSignal.timeout(PATIENCE_MS) });
    answer = await response.json();
  } catch {
    throw new Error("The command “keras-caption review” does not answer. Check that it is still running.");
  }
  // A refused edit is an answer, which holds the text that stands.
  if (!response.ok && !answer.photo) throw new Error(answer.error);
  return answer;
}
