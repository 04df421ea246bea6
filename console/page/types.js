// The shapes of the server's answers. Only the type checker reads this file.

/**
 * @typedef {object} Schema
 * @property {string | string[]} [type]
 * @property {string} [description]
 * @property {Record<string, Schema>} [properties]
 * @property {string[]} [required]
 * @property {Schema | boolean} [additionalProperties]
 * @property {Schema} [items]
 * @property {Schema[]} [anyOf]
 * @property {Schema[]} [oneOf]
 * @property {Schema[]} [allOf]
 * @property {(string | null)[]} [enum]
 * @property {string} [const]
 * @property {unknown} [default]
 * @property {number} [minimum]
 */

/** @typedef {{name: string, role: "origin" | "processor" | "destination", schema: Schema}} StageType */

/**
 * @typedef {object} Session
 * @property {string} environment
 * @property {{name: string, kind: string}[]} files
 * @property {string | null} first
 * @property {StageType[]} types
 * @property {Schema} file_schema
 * @property {Schema} common_schema
 */

/**
 * @typedef {object} OpenFile
 * @property {string} name
 * @property {"pipeline" | "job"} kind
 * @property {string} version
 * @property {string | null} flaw
 * @property {string | null} description
 * @property {string} [text]
 * @property {{name: string | null, kind: string | null, pipeline: string | null}[]} [steps]
 * @property {{name: string, from: string}[]} parameters
 * @property {{file: string, role: string, lanes: string[]}[]} groups
 */

/** @typedef {{path: string[], is_error: boolean, message: string}} Problem */
/** @typedef {{stage: string, guarantee: string | null, location: string | null}} StagePromise */
/** @typedef {{problems: Problem[], promises: StagePromise[], can_follow: boolean, text: string}} Check */

/** @typedef {{is: string, text?: string}} Shown */
/** @typedef {{name: string, kind: string, cells: {before: Shown, after: Shown, change: string}[]}} Field */
/** @typedef {{lane: string | null, count: number, places: string[], fields: Field[], removed: string[]}} Sheet */

/**
 * @typedef {object} Sample
 * @property {string} stage
 * @property {boolean} is_reached
 * @property {Sheet[]} outputs
 * @property {number} filtered
 * @property {number} rejected
 * @property {{place: string, cause: string}[]} rejects
 * @property {string[]} warnings
 * @property {string | null} error
 */

/**
 * @typedef {object} Journey
 * @property {string} field
 * @property {Record<string, boolean>} stages Whether it is unmasked there.
 * @property {{stage: string, rule: string, method: string}[]} masks
 * @property {{stage: string, column: string, location: string | null, is_masked: boolean}[]} arrivals
 */

/** @typedef {{stages: Sample[], sensitive: Journey[]}} Preview */

/** @typedef {{stage: string, cause: string, count: number}} Cause */
/** @typedef {{read: number, delivered: number, rejected: number, causes: Cause[]}} Figures */

/**
 * @typedef {object} Counts
 * @property {string} name
 * @property {number} in
 * @property {number} out
 * @property {number} filtered
 * @property {number} rejected
 * @property {Record<string, number>} details
 * @property {number} busy In seconds.
 */

/**
 * @typedef {object} Run
 * @property {string} status
 * @property {string | null} error
 * @property {number} seconds
 * @property {number | null} share_read
 * @property {Figures} figures
 * @property {Counts[]} stages
 * @property {Counts[]} carried The part of those that was done before the run was interrupted.
 * @property {[seconds: number, read: number, delivered: number][]} samples
 */

/**
 * @typedef {object} PastRun
 * @property {string} id
 * @property {string} status
 * @property {number} started
 * @property {number | null} ended
 * @property {string | null} error
 * @property {Figures} figures
 */

/**
 * @typedef {object} History
 * @property {PastRun[]} runs
 * @property {(Cause & {field: string | null, first: string})[]} outstanding
 * @property {string[]} positions
 * @property {number} undelivered
 * @property {string | null} error_path
 */

export {};
