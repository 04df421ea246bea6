//! The running results of one group.

use pipeline_data::Value;

use super::{Aggregate, AggregateFunction, Measure};
use crate::blocking::{
    spill::{sort_key::encode, values},
    sum::{Sum, TermTypes},
};

enum Accumulator {
    Count(i64),
    Sum(Sum),
    /// The value that `first`, `last`, `min` or `max` has picked so far, encoded. For `min` and `max`, also its sort
    /// key. Both are empty until a value has been picked.
    Picked {
        value: Vec<u8>,
        key: Vec<u8>,
    },
}

/// One accumulator for each measure.
pub(super) struct Group {
    accumulators: Vec<Accumulator>,
}

impl Group {
    pub(super) fn new(aggregate: &Aggregate) -> Self {
        let accumulator = |measure: &Measure| match measure.function {
            AggregateFunction::Count | AggregateFunction::CountDistinct => Accumulator::Count(0),
            AggregateFunction::Sum | AggregateFunction::Average => Accumulator::Sum(Sum::new()),
            _ => Accumulator::Picked { value: Vec::new(), key: Vec::new() },
        };
        Self { accumulators: aggregate.measures.iter().map(accumulator).collect() }
    }

    pub(super) fn memory(&self) -> usize {
        let heap_bytes = |accumulator: &Accumulator| match accumulator {
            Accumulator::Picked { value, key } => value.capacity() + key.capacity(),
            _ => 0,
        };
        self.accumulators.iter().map(|accumulator| size_of::<Accumulator>() + heap_bytes(accumulator)).sum()
    }

    /// `row` is a packed row that has one value for each measure.
    pub(super) fn add_row(&mut self, aggregate: &Aggregate, row: &[u8], scratch: &mut Vec<u8>) {
        for ((accumulator, measure), new) in
            self.accumulators.iter_mut().zip(&aggregate.measures).zip(values(row))
        {
            match (accumulator, measure.function) {
                (Accumulator::Count(count), AggregateFunction::Count) => *count += i64::from(!new.is_null()),
                (Accumulator::Count(_), _) => {}
                (Accumulator::Sum(sum), _) => sum.add(&new),
                (Accumulator::Picked { value, .. }, AggregateFunction::First) if !value.is_empty() => {}
                (Accumulator::Picked { value, key }, function) => {
                    if matches!(function, AggregateFunction::Min | AggregateFunction::Max) {
                        scratch.clear();
                        encode(&new, scratch);
                        let is_better =
                            if function == AggregateFunction::Min { scratch < key } else { scratch > key };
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
        if let Accumulator::Count(count) = &mut self.accumulators[measure] {
            *count += 1;
        }
    }

    /// The result of the measure at `index`. `None` if the result has more than 38 digits.
    pub(super) fn result(&self, index: usize, measure: &Measure, terms: TermTypes) -> Option<Value<'_>> {
        match (&self.accumulators[index], measure.function) {
            (Accumulator::Count(count), _) => Some(Value::Long(*count)),
            (Accumulator::Sum(sum), AggregateFunction::Sum) => sum.total(terms),
            (Accumulator::Sum(sum), _) => sum.average(terms, measure.scale),
            (Accumulator::Picked { value, .. }, _) => Some(Value::decode(value).unwrap_or_default()),
        }
    }
}
