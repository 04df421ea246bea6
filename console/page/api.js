// Requests to the server, and the token that they carry.

export class Refusal extends Error {
  /** @param {number} status 0 if the server gave no answer. @param {string} message */
  constructor(status, message) {
    super(message);
    this.status = status;
  }
}

/** Keeps the token for this tab alone. @param {string} token */
export function keepToken(token) {
  sessionStorage.setItem("token", token);
}

export const hasToken = () => sessionStorage.getItem("token") !== null;

/** @param {string} action @param {object} [request] @returns {Promise<any>} */
export async function ask(action, request = {}) {
  const response = await fetch(`api/${action}`, {
    method: "POST",
    headers: { Authorization: `Bearer ${encodeURIComponent(sessionStorage.getItem("token") ?? "")}` },
    body: JSON.stringify(request),
  }).catch(() => {
    throw new Refusal(0, "the console does not answer; is `pipeline ui` still running?");
  });
  if (response.ok) return response.json();
  const refusal = await response.json().catch(() => ({ error: response.statusText }));
  throw new Refusal(response.status, refusal.error);
}
