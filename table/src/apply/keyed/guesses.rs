//! Guesses whether keys have rows, so that they need not be looked up. A guess is made only if the write that follows
//! from it fails when it is wrong. The window is then tried again, and the rest of the part is looked up.

use super::decision::RowState;
use crate::{
    load::{Load, ResolvedTable},
    operation::Operation,
    rows::{RowBatch, without_columns},
    strategy::Strategy,
};

pub(super) struct Guesses {
    is_allowed: bool,
    /// The strategy's usual operation, and the state that all its keys had in the last window, if they had one.
    usual: Operation,
    usual_state: Option<RowState>,
    /// The last window has relied on a guess.
    is_in_use: bool,
}

impl Guesses {
    pub fn new(load: &Load, resolved: &ResolvedTable) -> Self {
        let ResolvedTable { table, key, marker, .. } = resolved;
        // Text keys are always looked up, to see how the table spells them.
        let is_allowed =
            matches!(load.strategy, Strategy::Upsert | Strategy::Update | Strategy::Changes { .. })
                && marker.is_none()
                && table.transactional
                && table.lists_keys
                && !table.ignores_duplicates
                && table.columns_named(key.iter()).is_ok_and(|key| !key.iter().any(|it| it.has_collation()));
        Self { is_allowed, usual: load.strategy.default_operation(), usual_state: None, is_in_use: false }
    }

    /// The guess for each key, which `first_rows` gives by its first record in the window. A change log updates and
    /// deletes only rows that it has brought before.
    pub fn of(
        &mut self,
        window: &RowBatch,
        key: &[String],
        first_rows: &[usize],
        counts_exactly: bool,
    ) -> Vec<Option<RowState>> {
        // An update with nothing to set does not reach the table.
        let sets_a_field =
            without_columns(window.updates(), key).columns.iter().any(|it| it.absent.is_none());
        let updated = sets_a_field.then_some(RowState::Present);
        let guess = |row: &usize| match (window.operations[*row], self.usual_state) {
            _ if !self.is_allowed || !counts_exactly => None,
            (Operation::Delete | Operation::Rekey, _) => Some(RowState::Present),
            (Operation::Change | Operation::WholeChange, _) => updated,
            (operation, Some(RowState::Present)) if operation == self.usual => updated,
            (Operation::Upsert, Some(RowState::Absent)) => Some(RowState::Absent),
            _ => None,
        };
        let guesses: Vec<_> = first_rows.iter().map(guess).collect();
        self.is_in_use = guesses.iter().any(Option::is_some);
        guesses
    }

    /// Notes the states that the keys had before the window.
    pub fn learn(&mut self, window: &RowBatch, first_rows: &[usize], states: &[RowState]) {
        let is_usual = |(row, _): &(&usize, &RowState)| window.operations[**row] == self.usual;
        let mut states = first_rows.iter().zip(states).filter(is_usual).map(|(_, state)| *state);
        self.usual_state = states.next().filter(|first| states.all(|state| state == *first));
    }

    /// Makes no further guess. Returns whether the window that has just failed relied on one.
    pub fn stop(&mut self) -> bool {
        self.is_allowed = false;
        std::mem::take(&mut self.is_in_use)
    }
}
