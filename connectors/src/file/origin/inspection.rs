//! Holds one file to the contract, and to the columns of earlier files, while it is read.

use std::collections::HashSet;

use pipeline_api::{Batch, Result};
use pipeline_data::{folded, wildcard_match};

use super::layouts::Precedent;
use crate::contract::{Contract, Totals, Trailer};

/// Sparse records may leave any key out. So a key counts as a column only if all of at least this many records have it,
/// and as lost only if as many lack it.
const SPARSE_EVIDENCE: u64 = 100;

/// What is expected of every file.
pub(super) struct FileContract {
    pub contract: Contract,
    pub trailer: Option<Trailer>,
}

#[derive(Default)]
pub(super) struct Inspection {
    subject: String,
    /// The content has been accepted once, so only its trailer is checked. That keeps a record from passing for one.
    is_repeat: bool,
    /// The reading started at the top, so counts and totals are those of the file.
    is_whole: bool,
    /// It is taken away once the file has shown that it has those columns.
    precedent: Option<Precedent>,
    /// The required columns that no record has had yet.
    unseen: Vec<String>,
    /// The columns of all the records so far.
    columns: Option<Vec<String>>,
    /// The keys of any sparse record so far, for as long as one is being looked for.
    keys: HashSet<String>,
    is_sparse: bool,
    records: u64,
    totals: Totals,
}

impl Inspection {
    pub(super) fn new(
        subject: String,
        expected: &FileContract,
        precedent: Option<Precedent>,
        is_whole: bool,
        is_repeat: bool,
    ) -> Self {
        let unseen = if is_repeat { Vec::new() } else { expected.contract.required() };
        Self {
            subject,
            is_repeat,
            is_whole,
            precedent: precedent.filter(|_| !is_repeat),
            unseen,
            ..Self::default()
        }
    }

    /// `unparsed` is how many records could not be read into the batch.
    pub(super) fn take(
        &mut self,
        expected: &FileContract,
        batch: Option<&Batch>,
        unparsed: usize,
    ) -> Result<()> {
        self.records += (unparsed + batch.map_or(0, Batch::len)) as u64;
        let Some(batch) = batch else { return Ok(()) };
        if batch.is_sparse {
            self.take_keys(&expected.contract, batch);
        } else if self.columns.is_none() {
            let names: Vec<&str> = batch.field_names().collect();
            self.check_columns(&expected.contract, &names)?;
            self.columns = Some(batch.field_names().map(Into::into).collect());
        }
        if !self.is_repeat {
            expected.contract.check_values(batch)?;
        }
        expected.trailer.as_ref().map_or(Ok(()), |trailer| trailer.add(batch, &mut self.totals))
    }

    fn take_keys(&mut self, contract: &Contract, batch: &Batch) {
        self.is_sparse = true;
        let everywhere = batch
            .columns
            .iter()
            .filter(|column| column.absent.as_ref().is_none_or(|absent| absent.count_set_bits() == 0));
        let everywhere: Vec<&str> = everywhere.map(|column| &*column.name).collect();
        let columns =
            self.columns.get_or_insert_with(|| everywhere.iter().map(|name| (*name).into()).collect());
        if !columns.iter().map(String::as_str).eq(everywhere.iter().copied()) {
            let everywhere: HashSet<&str> = everywhere.into_iter().collect();
            columns.retain(|name| everywhere.contains(name.as_str()));
        }
        if !self.is_whole {
            (self.precedent, self.unseen) = (None, Vec::new());
        }
        self.unseen.retain(|wanted| !batch.field_names().any(|name| wildcard_match(wanted, name)));
        if let Some(precedent) = &self.precedent {
            let wanted: HashSet<String> = precedent.columns.iter().map(|name| folded(name)).collect();
            self.keys.extend(batch.field_names().map(folded).filter(|key| wanted.contains(key)));
            if precedent
                .columns
                .iter()
                .all(|name| self.keys.contains(&folded(name)) || contract.may_lack(name))
            {
                self.precedent = None;
            }
        }
    }

    fn check_columns(&mut self, contract: &Contract, names: &[&str]) -> Result<()> {
        Contract::require(&self.subject, &std::mem::take(&mut self.unseen), names)?;
        let Some(Precedent { path, columns, is_distant }) = self.precedent.take() else { return Ok(()) };
        let earlier: HashSet<String> = columns.iter().map(|name| folded(name)).collect();
        let shared = names.iter().filter(|name| earlier.contains(&folded(name))).count();
        if is_distant && shared * 2 <= columns.len() && (shared < names.len() || self.is_sparse) {
            return Ok(());
        }
        let had = if path == self.subject { "it had before".into() } else { format!("{path} had") };
        contract.check_drift(&self.subject, names, &columns, &had)
    }

    /// Whether nothing in the rest of the file can break the contract. Until then no part of the file may be delivered.
    pub(super) fn is_settled(&self, expected: &FileContract) -> bool {
        let FileContract { contract, trailer } = expected;
        let has_enough = !self.is_whole || self.records >= contract.min_rows;
        let has_columns = self.unseen.is_empty() && self.precedent.is_none();
        trailer.is_none() && (self.is_repeat || (has_enough && has_columns && !contract.has_types()))
    }

    /// Returns the columns that later files should have, if this one has shown them.
    pub(super) fn finish(
        mut self,
        expected: &FileContract,
        last_line: Option<&[u8]>,
    ) -> Result<Option<Vec<String>>> {
        if let Some(trailer) = &expected.trailer {
            trailer.check(&self.subject, last_line, self.is_whole.then_some((self.records, &self.totals)))?;
        }
        if self.is_whole && !self.is_repeat {
            expected.contract.check_rows(&self.subject, self.records)?;
        }
        if self.is_sparse {
            let has_evidence = self.is_whole && self.records >= SPARSE_EVIDENCE;
            self.precedent = self.precedent.take().filter(|_| has_evidence);
            let keys = std::mem::take(&mut self.keys);
            self.check_columns(&expected.contract, &keys.iter().map(String::as_str).collect::<Vec<_>>())?;
            return Ok(self.columns.filter(|_| has_evidence));
        }
        Ok(self.columns)
    }
}
