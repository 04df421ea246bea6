// Requests about the open file, and what becomes of their failures.

import { Refusal, ask } from "./api.js";
import { state, update } from "./state.js";

/** @param {string} action @param {object} [more] */
export const askOfFile = (action, more) =>
  ask(action, { file: state.file?.name, version: state.file?.version, ...more });

/** Shows the failure above everything. @param {unknown} error */
export function report(error) {
  if (!(error instanceof Refusal)) throw error;
  update({ failure: { message: error.message, isStale: error.status === 409 } });
}

/** The reason for a refusal, for a view to show in the place of its content. @param {unknown} error */
export function reasonOf(error) {
  if (!(error instanceof Refusal)) throw error;
  if (error.status !== 422) report(error);
  return error.message;
}
