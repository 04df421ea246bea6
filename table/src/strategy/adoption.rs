//! Finds out how a dimension's rows show that they are open, where they end and which is current, so that new rows do
//! the same. The table may have been filled by another tool.

use jiff::{SignedDuration, civil::Date};
use pipeline_api::{Result, RunError};
use pipeline_data::{Type, Value};
use serde::{Deserialize, Serialize};

use super::{
    dimension::{DAY, Dimension},
    roles::Roles,
};
use crate::{
    conversion::{as_limit, convert_setting, time_for_column},
    rows::same_value,
    schema::{ColumnSchema, TableSchema},
    store::DimensionProbe,
};

/// An expiration from this day on may stand for "never". SQL Server's `smalldatetime` ends in this year.
const FAR_FUTURE: Date = Date::constant(2079, 1, 1);

/// By how much an inclusive end may lie before the start of the next version.
const END_STEPS: [SignedDuration; 6] = [
    DAY,
    SignedDuration::from_mins(1),
    SignedDuration::from_secs(1),
    SignedDuration::from_millis(3),
    SignedDuration::from_millis(1),
    SignedDuration::from_micros(1),
];

/// This many gaps between versions are not taken for deletes.
const SURE_GAPS: usize = 3;

/// The usual words for the current version, and for the others.
const FLAG_WORDS: [[&str; 2]; 8] = [
    ["Y", "N"],
    ["T", "F"],
    ["1", "0"],
    ["A", "I"],
    ["Yes", "No"],
    ["True", "False"],
    ["Current", "Expired"],
    ["Active", "Inactive"],
];

/// By how much a dimension's expirations lie before the start of the next version, as the ledger keeps it.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct EndStep {
    /// Tells the table from another that later takes its name, as far as that is possible.
    pub layout: String,
    pub microseconds: i64,
}

/// The most frequent item. Of those that tie, the first wins.
fn most_common<T: PartialEq>(items: &[T]) -> Option<&T> {
    items.iter().rev().max_by_key(|item| items.iter().filter(|other| other == item).count())
}

impl Dimension {
    /// Takes on the conventions of the table's rows. It is an error if a setting contradicts them. `known_step` is the
    /// [`Self::end_step`] of earlier loads: a key that was deleted for just one day looks like an inclusive end, so the
    /// rows decide only at first sight. Where no ledger will keep the answer, they must show it several times.
    pub fn adopt<P: DimensionProbe>(
        &mut self,
        probe: &mut P,
        settings: &Roles,
        table: &TableSchema,
        key: &[String],
        known_step: Option<SignedDuration>,
        has_ledger: bool,
    ) -> Result<(), P::Error> {
        if let Some(column) = self.current.map(|index| &table.columns[index]).filter(|it| it.has_collation())
        {
            let flags = probe.sample(table, &[column], None)?.concat();
            self.adopt_flags(settings, table, column, &flags)?;
        }
        let times = self.effective.iter().chain(&self.expiration).map(|index| &table.columns[*index]);
        for column in times.filter(|column| column.kind.is_some_and(Type::is_numeric)) {
            let spells_date =
                |value: &Value<'_>| Date::strptime("%Y%m%d", &*value.borrowed().into_text()).is_ok();
            if probe.sample(table, &[column], None)?.iter().flatten().any(spells_date) {
                let message = format!(
                    "`{}` of {} holds dates as numbers such as 20240131, and `scd` writes times",
                    column.name, table.name
                );
                return Err(RunError::new(message)
                    .advise("give the role to a date column, and let the database compute this one from it")
                    .into());
            }
        }
        let effective = self.effective.map(|index| &table.columns[index]);
        if let Some(column) = effective.filter(|it| it.has_collation() || it.bounds.compares_as_text) {
            let mut starts = probe.sample(table, &[column], None)?.concat();
            starts.retain(|start| !start.is_null());
            let is_date = |start: &Value<'_>| start.as_str().is_some_and(|text| text.len() == 10);
            self.has_dates_as_text = !starts.is_empty() && starts.iter().all(is_date);
        }
        let Some(expiration) = self.expiration.map(|index| &table.columns[index]) else { return Ok(()) };
        let wanted: Vec<_> =
            [expiration].into_iter().chain(self.surrogate.map(|it| &table.columns[it])).collect();
        let flagged = self.end_of_flagged(probe, table, expiration)?.unwrap_or(FAR_FUTURE);
        let far = self.first_of_day(expiration, self.open_from.min(FAR_FUTURE).min(flagged))?;
        let open_rows = probe.sample(table, &wanted, Some(&far))?;
        self.adopt_open_end(settings, table, expiration, open_rows)?;

        let is_settled =
            |step: &SignedDuration| settings.inclusive.is_none_or(|given| given != step.is_zero());
        let mut step = known_step.filter(is_settled);
        if let (None, Some(effective)) = (step, effective) {
            let joints = probe.joints(table, key, [effective, expiration], &far)?;
            let gap =
                |[end, next]: &[Value<'_>; 2]| Some(self.time_of(next)?.duration_since(self.time_of(end)?));
            let gaps = joints.iter().filter_map(gap).filter(|gap| gap.is_zero() || END_STEPS.contains(gap));
            let mut gaps: Vec<_> = gaps.collect();
            gaps.sort();
            step = most_common(&gaps)
                .copied()
                .filter(|gap| has_ledger || gap.is_zero() || gaps.len() >= SURE_GAPS);
        }
        let contradiction = |rows: &str| {
            let message = format!(
                "the versions in {} end {rows} the next begins, and `inclusive` says otherwise",
                table.name
            );
            Err(RunError::new(message).advise("take `inclusive` out of `roles`").into())
        };
        self.end_step = match (settings.inclusive, step) {
            (Some(true), Some(step)) if step.is_zero() => return contradiction("where"),
            (Some(false), Some(step)) if !step.is_zero() && known_step.is_some() => {
                return contradiction("before");
            }
            (Some(true), None) => self.grain(),
            (Some(false), _) | (None, None) => SignedDuration::ZERO,
            (_, Some(step)) => step,
        };
        Ok(())
    }

    /// The future day on which most of the rows expire that are flagged as current, unless most have a null.
    fn end_of_flagged<P: DimensionProbe>(
        &self,
        probe: &mut P,
        table: &TableSchema,
        expiration: &ColumnSchema,
    ) -> Result<Option<Date>, P::Error> {
        let Some(flag) = self.current.map(|index| &table.columns[index]) else { return Ok(None) };
        let next_year =
            self.first_of_day(expiration, self.started.date().saturating_add(jiff::Span::new().years(1)))?;
        let is_current = |value: &Value<'static>| {
            convert_setting("roles", value.clone(), flag).is_ok_and(|own| same_value(&own, &self.active))
        };
        let rows = probe.sample(table, &[expiration, flag], Some(&next_year))?;
        let ends: Vec<_> =
            rows.iter().filter(|row| is_current(&row[1])).map(|row| self.time_of(&row[0])).collect();
        Ok(most_common(&ends).and_then(|end| Some((*end)?.date())))
    }

    /// See [`EndStep::layout`].
    pub fn layout_id(&self, table: &TableSchema) -> String {
        let times =
            self.effective.iter().chain(&self.expiration).map(|index| self.columns[*index].native.as_str());
        [table.id.as_str()].into_iter().chain(times).collect::<Vec<_>>().join(" ")
    }

    /// What the ledger is to keep of the table's conventions.
    pub fn saved_end_step(&self, table: &TableSchema) -> Option<EndStep> {
        let microseconds = self.end_step.as_micros() as i64;
        self.expiration.map(|_| EndStep { layout: self.layout_id(table), microseconds })
    }

    /// The value with which the column is compared to find the times from this day on.
    pub(super) fn first_of_day(&self, column: &ColumnSchema, day: Date) -> Result<Value<'static>> {
        if column.has_collation() {
            return Ok(day.to_string().into());
        }
        Ok(as_limit(column, convert_setting("roles", time_for_column(column, day.into()), column)?))
    }

    /// Each of `rows` is the expiration and perhaps the surrogate key of a row that looks open.
    fn adopt_open_end(
        &mut self,
        settings: &Roles,
        table: &TableSchema,
        column: &ColumnSchema,
        mut rows: Vec<Vec<Value<'static>>>,
    ) -> Result<()> {
        // An unknown member is often written by hand, so it has a say only while it is alone.
        let is_member =
            |row: &Vec<Value<'_>>| !row.get(1).is_some_and(|number| self.is_unknown_member(number));
        if settings.open.is_some() || rows.iter().any(is_member) {
            rows.retain(is_member);
        }
        let mut ends: Vec<Value<'static>> =
            rows.into_iter().filter_map(|row| row.into_iter().next()).collect();
        ends.sort_by_key(|end| !end.is_null());
        if let Some(found) = most_common(&ends) {
            if settings.open.is_some() && self.time_of(found) != settings.open {
                let have = if found.is_null() { "have a null" } else { "have another date" };
                let message = format!(
                    "the open versions in {} {have} in `{}`, and not that of `open`",
                    table.name, column.name
                );
                return Err(
                    RunError::new(message).advise("take `open` out of `roles`, or update those rows first")
                );
            }
            self.end_open_versions_at(found.clone());
        }
        if self.open_end.is_null() && column.is_required {
            let message = format!(
                "`{}` of {} cannot be null, so an open version needs a date",
                column.name, table.name
            );
            return Err(RunError::new(message)
                .advise("give it the role {\"role\": \"expiration\", \"open\": \"9999-12-31\"}"));
        }
        Ok(())
    }

    fn adopt_flags(
        &mut self,
        settings: &Roles,
        table: &TableSchema,
        column: &ColumnSchema,
        flags: &[Value<'_>],
    ) -> Result<()> {
        let words: Vec<&str> = flags.iter().filter_map(Value::as_str).map(str::trim_end).collect();
        let Some(&word) = most_common(&words) else { return Ok(()) };
        if [&self.active, &self.inactive].iter().any(|own| own.as_str() == Some(word)) {
            return Ok(());
        }
        let spellings = FLAG_WORDS.iter().flat_map(|pair| {
            [pair.map(str::to_owned), pair.map(str::to_uppercase), pair.map(str::to_lowercase)]
        });
        match spellings.filter(|_| !settings.has_flags).find(|pair| pair.iter().any(|own| own == word)) {
            Some(pair) => [self.active, self.inactive] = pair.map(Value::from),
            None => {
                let message = format!(
                    "`{}` of {} has other values than its role `current` writes",
                    column.name, table.name
                );
                return Err(RunError::new(message)
                    .advise("give the table's own as that role's `active` and `inactive`"));
            }
        }
        Ok(())
    }
}
