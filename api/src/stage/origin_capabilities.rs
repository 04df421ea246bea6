//! What only some origins can do. An [`crate::Origin`] offers each capability through a method of its own.
//! The last three traits are separate objects, because the engine uses them on other threads while the origin reads.

use crate::{OpenContext, Result, RunContext, RunError, Source, Split, StageState, StateEntries, StateEntry};

/// Interprets the origin's saved state. Without this capability an interrupted run always resumes, and
/// `pipeline status` prints each entry as it is. The methods are called on an origin that is not open.
pub trait Resumable {
    /// Called before an interrupted run resumes. Says what has changed in the input that the run was reading, if
    /// anything; the run then starts afresh, or stops if it has delivered something. `has_read_all` says that the run
    /// had reached the end of its input, so that new input is a change too.
    fn changed_since(&mut self, _state: &StageState, _has_read_all: bool) -> Result<Option<String>> {
        Ok(None)
    }

    /// Called before a run that would read its input from the start, with the entries of an earlier run. Names a part of
    /// the present input that the earlier run has read, unchanged, if the origin can tell that there is one.
    fn repeated_input(&mut self, _entries: &StateEntries) -> Result<Option<String>> {
        Ok(None)
    }

    /// Called if the origin takes its input away, for a destination that is new or has lost records. `loaded` are the
    /// furthest entries known, and `had` those of that destination. Returns the entries to add to `had`, so that a run
    /// reads what it lacks. A part of that which has gone is an error, unless `may_omit` is set.
    fn rewound(
        &mut self,
        _loaded: &StateEntries,
        _had: &StateEntries,
        _may_omit: bool,
    ) -> Result<Vec<StateEntry>> {
        Ok(Vec::new())
    }

    /// Called after a run has succeeded, with the saved entries. Gives the reason if the origin has left a part of its
    /// input waiting, and read the rest. The command then fails with it.
    fn left_waiting(&self, _entries: &StateEntries) -> Option<RunError> {
        None
    }

    /// For an origin whose run stays open: the moment, in milliseconds since 1970, up to which the entries cover all
    /// its input.
    fn complete_until(&self, _entries: &StateEntries) -> Option<i64> {
        None
    }

    /// Puts an entry into words for `pipeline status`. It may take several lines. `None` if it means nothing to people.
    fn describe(&self, entry: &StateEntry) -> Option<String>;
}

/// Divides the input between the shards of a run.
pub trait Splittable {
    /// Called once for the whole run, in the place of `open`. Decides what a run would read now, and divides it
    /// between `count` shards, with `None` for a shard that gets nothing. The engine saves the splits, so a shard that is
    /// retried after a crash finds the same one in [`OpenContext::split`].
    fn split(&mut self, context: &OpenContext<'_>, count: usize) -> Result<Vec<Option<Split>>>;

    /// Called when the last shard has finished, with each split and the state that its shard saved. Returns the state
    /// that one process would have left. A crash may repeat the call, so it must change nothing outside.
    fn merge_state(
        &self,
        _earlier: &StateEntries,
        shards: &[(Split, StateEntries)],
    ) -> Result<Vec<StateEntry>> {
        let entries = shards.iter().flat_map(|(_, entries)| entries.clone());
        Ok(entries.map(|(key, value)| StateEntry { key, value }).collect())
    }
}

/// Reads earlier input again, so that a reject whose sensitive fields were withheld can be replayed.
pub trait Rereadable {
    /// Called in the place of `open`, in a dry run. The reads that follow give only these sources, in this order, each
    /// from its start and with the positions that it had. A source that has changed or gone is left out.
    fn reopen(&mut self, context: &OpenContext<'_>, sources: &[&Source]) -> Result<()>;

    /// Called on an origin that is not open, with its saved entries. Returns the sources that were loaded after this
    /// one, in the order of their loading, each as `reopen` takes it. `None` if the origin cannot tell.
    fn loaded_after(&self, _entries: &StateEntries, _source: &Source) -> Option<Vec<Source>> {
        None
    }

    /// Called on an origin that is not open, with its saved entries. If the source has been edited since it was loaded,
    /// returns it as it is now, and the entries by which that version would count as loaded.
    fn changed_version(
        &self,
        _entries: &StateEntries,
        _source: &Source,
    ) -> Result<Option<(Source, Vec<StateEntry>)>> {
        Ok(None)
    }
}

/// Archives or deletes input once it has been loaded.
pub trait InputReleaser: Send {
    /// Names the input that is taken away, in the same way for every pipeline. The engine asks as a run starts, and
    /// refuses a run outside PROD that would take PROD's input.
    fn input(&self) -> String;

    /// Called once every target has made the run's last commit durable. Lets go of the input that `state` covers, and
    /// returns entries to save. It must not destroy the `needed` sources, which a replay has yet to read.
    /// After a crash it is called again with the same state, and must finish what it began.
    fn release(&self, state: &StageState, needed: &[Source]) -> Result<Vec<StateEntry>>;
}

/// Tells the origin's server how far the pipeline has got, so that the server can discard its log.
pub trait CommitListener: Send {
    /// Called in order, after each commit has been delivered to every target and recorded so. `state` is the origin's
    /// as of that commit. A crash may skip a call, so each must also cover the commits before it. An error is only logged.
    fn committed(&self, run: &RunContext, state: &StageState, is_last: bool) -> Result<()>;
}

/// Looks after what the origin keeps on its server between runs, such as a replication slot.
pub trait ServerResources: Send {
    /// Keeps the resources from harming the server's other users. Under `--follow` it is called twice a second on a
    /// thread of its own, even while a destination is slow or down.
    fn watch(&mut self) -> Result<()>;

    /// Called when a run ends with no position saved, so that no later run can use what this one set up. Removes that.
    /// `had_position` says that the run had checkpointed a position, which has been discarded.
    fn roll_back(&mut self, had_position: bool) -> Result<()>;

    /// Called by `pipeline reset`. Removes everything, and succeeds if there is nothing to remove.
    fn remove(&mut self) -> Result<()>;
}
