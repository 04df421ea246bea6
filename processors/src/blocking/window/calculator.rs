//! Works out one field of a window, from the records in their order.

use std::collections::VecDeque;

use pipeline_api::{Result, RunError};
use pipeline_data::Value;

use super::{WindowField, WindowFunction};
use crate::blocking::sum::{Sum, TermTypes};

pub(super) struct Calculator<'a> {
    field: &'a WindowField,
    terms: TermTypes,
    /// The partition's records so far.
    count: usize,
    rank: usize,
    sum: Sum,
    /// For `lag`, the partition's last values.
    recent: VecDeque<Value<'static>>,
    /// One for each record, in order. Those of `lead` come up to `offset` records late.
    pub results: VecDeque<Value<'static>>,
}

impl<'a> Calculator<'a> {
    pub(super) fn new(field: &'a WindowField, terms: TermTypes) -> Self {
        let (recent, results) = Default::default();
        Self { field, terms, count: 0, rank: 0, sum: Sum::new(), recent, results }
    }

    /// Takes the next record's value. `ties` says that the record ties with the one before it in the partition.
    #[inline]
    pub(super) fn add(&mut self, value: Value<'_>, ties: bool) -> Result<()> {
        self.count += 1;
        let is_within_offset = self.count <= self.field.offset;
        let result = match self.field.function {
            WindowFunction::RowNumber => Value::Long(self.count as i64),
            WindowFunction::Rank => {
                self.rank = if ties { self.rank } else { self.count };
                Value::Long(self.rank as i64)
            }
            WindowFunction::DenseRank => {
                self.rank += usize::from(!ties);
                Value::Long(self.rank as i64)
            }
            WindowFunction::Lag => {
                self.recent.push_back(value.into_owned());
                if is_within_offset { Value::Null } else { self.recent.pop_front().unwrap_or_default() }
            }
            WindowFunction::Lead if is_within_offset => return Ok(()),
            WindowFunction::Lead => value.into_owned(),
            WindowFunction::RunningSum => {
                self.sum.add(&value);
                self.sum.total(self.terms).ok_or_else(|| {
                    RunError::new(format!("`{}` is too large: a decimal holds 38 digits", self.field.name))
                        .advise("read the field with \"as\": \"double\"")
                })?
            }
        };
        self.results.push_back(result);
        Ok(())
    }

    pub(super) fn end_partition(&mut self) {
        if self.field.function == WindowFunction::Lead {
            self.results.extend(std::iter::repeat_n(Value::Null, self.count.min(self.field.offset)));
        }
        (self.count, self.rank, self.sum) = (0, 0, Sum::new());
        self.recent.clear();
    }
}
