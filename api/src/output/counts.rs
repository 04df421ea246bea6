//! What each stage did with its records.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};

/// Once all is delivered, `input + created == output + filtered + rejected`.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Counts {
    #[serde(rename = "in")]
    pub input: u64,
    pub created: u64,
    #[serde(rename = "out")]
    pub output: u64,
    pub filtered: u64,
    pub rejected: u64,
    /// The bytes that an origin has read, or that a destination has spooled.
    pub bytes: u64,
    /// The stage's own figures, such as rows inserted or values masked.
    pub details: BTreeMap<String, u64>,
    /// Rejected records by cause.
    pub causes: BTreeMap<String, u64>,
    /// What each masking rule did, sorted, for the audit report.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    pub coverage: Vec<Coverage>,
}

/// What one rule did to one column.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Coverage {
    pub table: Option<String>,
    pub column: String,
    /// `None` if no entry of the policy covers the column.
    pub rule: Option<String>,
    pub method: String,
    /// This count and `kept` leave out nulls.
    pub masked: u64,
    pub kept: u64,
}

const MAX_CAUSES: usize = 50;
pub const DISCARDED: &str = "bad records discarded";

impl Counts {
    pub fn add(&mut self, other: &Self) {
        self.input += other.input;
        self.created += other.created;
        self.output += other.output;
        self.filtered += other.filtered;
        self.rejected += other.rejected;
        self.bytes += other.bytes;
        other.details.iter().for_each(|(name, count)| self.note(name, *count));
        other.causes.iter().for_each(|(cause, count)| self.blame(cause, *count));
        other.coverage.iter().for_each(|coverage| self.cover(coverage.clone()));
    }

    pub fn cover(&mut self, more: Coverage) {
        let subject = (&more.table, &more.column, &more.rule, &more.method);
        match self
            .coverage
            .binary_search_by(|known| (&known.table, &known.column, &known.rule, &known.method).cmp(&subject))
        {
            Ok(index) => {
                self.coverage[index].masked += more.masked;
                self.coverage[index].kept += more.kept;
            }
            Err(index) => self.coverage.insert(index, more),
        }
    }

    pub fn note(&mut self, detail: &str, count: u64) {
        *self.details.entry(detail.to_owned()).or_default() += count;
    }

    pub fn blame(&mut self, cause: &str, count: u64) {
        let listed = self.causes.len() < MAX_CAUSES || self.causes.contains_key(cause);
        *self.causes.entry(if listed { cause } else { "other causes" }.to_owned()).or_default() += count;
    }

    /// The records that were bad, whether they were kept as rejects or discarded.
    pub fn bad_records(&self) -> u64 {
        self.rejected + self.details.get(DISCARDED).unwrap_or(&0)
    }

    /// Records that a destination has taken but not yet delivered.
    pub fn pending(&self) -> u64 {
        (self.input + self.created).saturating_sub(self.output + self.filtered + self.rejected)
    }
}

/// Counts by stage name.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct CountsByStage(pub BTreeMap<String, Counts>);

impl CountsByStage {
    pub fn add(&mut self, stage: &str, counts: &Counts) {
        self.0.entry(stage.to_owned()).or_default().add(counts);
    }

    pub fn merge(&mut self, other: &Self) {
        other.0.iter().for_each(|(stage, counts)| self.add(stage, counts));
    }

    pub fn of(&self, stage: &str) -> Counts {
        self.0.get(stage).cloned().unwrap_or_default()
    }

    pub fn rejected(&self) -> u64 {
        self.0.values().map(|counts| counts.rejected).sum()
    }
}
