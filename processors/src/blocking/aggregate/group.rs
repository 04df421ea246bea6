//! The state of one group: each result so far.

use pipeline_data::Value;

use super::{
    Aggregate, Function, Measure,
    sum::{Sum, Terms},
};
use crate::blocking::{ordering::encode, rows::values};

enum State {
    Count(i64),
    Sum(Sum),
    /// A value that was picked, encoded; and for the least or the greatest, its key.
    Picked {
        value: Vec<u8>,
        key: Vec<u8>,
    },
}

/// The rows that it folds hold a value for each measure.
pub(super) struct Group {
    states: Vec<State>,
}

impl Group {
    pub(super) fn new(aggregate: &Aggregate) -> Self {
        let state = |measure: &Measure| match measure.function {
            Function::Count | Function::CountDistinct => State::Count(0),
            Function::Sum | Function::Average => State::Sum(Sum::new()),
            _ => State::Picked { value: Vec::new(), key: Vec::new() },
        };
        Self { states: aggregate.measures.iter().map(state).collect() }
    }

    pub(super) fn memory(&self) -> usize {
        let held = |state: &State| match state {
            State::Picked { value, key } => value.capacity() + key.capacity(),
            _ => 0,
        };
        self.states.iter().map(|state| size_of::<State>() + held(state)).sum()
    }

    pub(super) fn fold(&mut self, aggregate: &Aggregate, row: &[u8], scratch: &mut Vec<u8>) {
        for ((state, measure), new) in self.states.iter_mut().zip(&aggregate.measures).zip(values(row)) {
            match (state, measure.function) {
                (State::Count(count), Function::Count) => *count += i64::from(!new.is_null()),
                (State::Count(_), _) => {}
                (State::Sum(sum), _) => sum.add(&new),
                (State::Picked { value, .. }, Function::First) if !value.is_empty() => {}
                (State::Picked { value, key }, function) => {
                    if matches!(function, Function::Min | Function::Max) {
                        scratch.clear();
                        encode(&new, scratch);
                        let is_better = if function == Function::Min { scratch < key } else { scratch > key };
                        if new.is_null() || !(is_better || key.is_empty()) {
                            continue;
                        }
                        key.clone_from(scratch);
                    }
                    value.clear();
                    new.encode(value);
                }
            }
        }
    }

    pub(super) fn count_distinct_value(&mut self, measure: usize) {
        if let State::Count(count) = &mut self.states[measure] {
            *count += 1;
        }
    }

    /// `None` if it has too many digits.
    pub(super) fn result(&self, index: usize, measure: &Measure, terms: Terms) -> Option<Value<'_>> {
        match (&self.states[index], measure.function) {
            (State::Count(count), _) => Some(Value::Long(*count)),
            (State::Sum(sum), Function::Sum) => sum.total(terms),
            (State::Sum(sum), _) => sum.average(terms, measure.scale),
            (State::Picked { value, .. }, _) => Some(Value::decode(value).unwrap_or_default()),
        }
    }
}
