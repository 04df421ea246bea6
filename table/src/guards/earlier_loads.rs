//! Refuses a run that contradicts what the ledger says of the table's earlier loads.

use pipeline_api::{Claim, Result, RunError, SafeRepeats};

use crate::{
    load::{LedgerEntry, Load},
    schema::TableSchema,
    store::TableProbe,
};

impl Load {
    /// Whether an incremental run that reads everything again would add versions to a dimension's history.
    pub fn adds_history(&self) -> bool {
        self.strategy.roles().is_some() && self.strategy.safe_repeats() < SafeRepeats::InputInOrder
    }

    fn suffers_rereading(&self) -> bool {
        !self.strategy.is_idempotent() || self.adds_history()
    }

    /// Refuses a table that another environment has loaded, or that this pipeline has loaded without leaving its
    /// progress there, and under a state store that is gone, so that its rows would be inserted again.
    pub fn check_earlier_loads<P: TableProbe + ?Sized>(
        &self,
        probe: &mut P,
        table: &TableSchema,
        entries: &[LedgerEntry],
        claim: &Claim,
    ) -> Result<(), P::Error> {
        let foreign = entries
            .iter()
            .find(|entry| entry.environment != claim.environment.name() && !claim.switch_environment);
        let would_double = claim.incremental
            && !claim.append
            && self.suffers_rereading()
            && entries.iter().all(|entry| !claim.has_same_state(&entry.state_id));
        let older = entries
            .iter()
            .find(|entry| would_double && entry.pipeline == claim.pipeline && entry.sequence > 0);
        let error = match (foreign, older) {
            (Some(entry), _) => RunError::new(format!("the table {} was loaded by a {} run, and this is a {} run", table.name, entry.environment, claim.environment))
                .advise(format!("pass --env {}, or --switch-env if the table really is to change environment", entry.environment)),
            (_, Some(_)) => RunError::new(format!("this pipeline has loaded {} before, but this state store doesn't know what, so rows would be inserted twice", table.name))
                .advise("run it once as it was, with its old --state, which leaves its progress in the ledger; or empty the table; or pass --append"),
            _ => {
                if let Some(entry) = entries.iter().find(|entry| would_double && entry.sequence > 0) {
                    tracing::warn!("the pipeline `{}` has loaded {} too; if this one is that under a new name, its rows are being inserted again", entry.pipeline, table.name);
                }
                return Ok(());
            }
        };
        // A table that has been emptied or made anew has nothing left to protect.
        if probe.is_filled(table)? { Err(error.into()) } else { Ok(()) }
    }
}
