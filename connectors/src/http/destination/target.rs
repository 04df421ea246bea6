//! Sends a chunk's records.

use std::{ops::Range, sync::Arc};

use pipeline_api::{
    Batch, Chunk, ChunkReader, Delivery, ErrorKind, Outcome, Reason, Result, RunError, Target, digest,
};
use pipeline_data::{Column, Fault};
use pipeline_platform::crash_point;
use reqwest::header::{HeaderName, HeaderValue};

use super::journal::Journal;
use crate::http::{
    json,
    request::{Call, RequestTemplate},
    service::Service,
    signs,
};

/// Stands for the status of an answer that has a 2xx, and reports a failure in its body. HTTP has no such status.
const FAILURE_IN_BODY: u16 = 1000;
/// A list is sent once its records have this size.
const MAX_LIST_BYTES: usize = 8 << 20;

/// The attribute that holds the values of one of the request's expressions. No pipeline can name it.
pub(super) fn attribute_for(digest: &str) -> String {
    format!("\0request {digest}")
}

fn values_in<'b>(batch: &'b Batch, template: &RequestTemplate) -> Result<Vec<&'b Column>> {
    let column = |digest: &String| {
        batch.attributes.iter().find(|column| *column.name == attribute_for(digest)).ok_or_else(|| {
            RunError::new("records are waiting that were saved with other expressions in `url` or `headers`")
                .advise("put those back until the records are sent")
        })
    };
    template.digests().iter().map(column).collect()
}

pub(super) struct HttpTarget {
    pub service: Arc<Service>,
    pub batch: Option<usize>,
    pub under: Option<String>,
    pub key_header: HeaderName,
}

/// One chunk on its way.
struct Sending<'a> {
    target: &'a HttpTarget,
    delivery: &'a Delivery<'a>,
    chunk: &'a Chunk,
    journal: Journal,
    outcome: Outcome,
    /// The service may have taken some record.
    has_effect: bool,
}

impl Sending<'_> {
    fn status_of(&mut self, call: &Call, rows: Range<u64>, records: &[Vec<u8>]) -> Result<u16> {
        self.journal.start(rows.end)?;
        let HttpTarget { service, batch, under, key_header } = self.target;
        let mut body =
            if batch.is_some() { [b"[", &records.join(&b',')[..], b"]"].concat() } else { records.concat() };
        if let Some(key) = under {
            body = [format!("{{{}:", serde_json::json!(key)).as_bytes(), &body, b"}"].concat();
        }
        let key = digest(
            &serde_json::json!([self.delivery.label, self.chunk.stage, rows.start, rows.end]).to_string(),
        );
        let mut call = Call { body: Some(body), ..call.clone() };
        call.headers.entry(key_header).or_insert(HeaderValue::try_from(key).map_err(RunError::internal)?);
        let what = format!("send records to {}", service.name);
        let reply = service.call(&what, &call)?;
        let status = reply.status;
        if matches!(status.as_u16(), 405 | 415) || (status == 404 && !service.template.varies_url()) {
            return Err(RunError::new(format!("could not {what}: HTTP status {status}"))
                .advise("check `url` and `method`"));
        }
        crash_point("request_sent");
        // A service may give a record back, whose own fields say nothing of the request.
        let was_sent = |key: &&str| {
            records.iter().any(|record| String::from_utf8_lossy(record).contains(&format!("\"{key}\":")))
        };
        let response = json::parse(&reply.body).unwrap_or_default();
        match (signs::failure(&response).filter(|key| status.is_success() && !was_sent(key)), records.len()) {
            (None, _) => Ok(status.as_u16()),
            (Some(_), 1) => Ok(FAILURE_IN_BODY),
            (Some(key), _) => {
                self.has_effect = true;
                Err(RunError::new(format!("could not {what}: the answer reports a failure under `{key}`, and some of the list may have been taken"))
                    .advise("set `batch` to 1, which sends that list's records again one by one"))
            }
        }
    }

    fn take_outcome(&mut self, last_row: u64, status: u16) -> Result<()> {
        if status < 400 {
            self.has_effect = true;
            return Ok(());
        }
        let fault = Fault::new(
            "http",
            match status {
                FAILURE_IN_BODY => "the service's answer reports a failure".into(),
                _ => format!("the service refuses the record with HTTP status {status}"),
            },
        );
        self.outcome.refuse(last_row, &Reason::new(fault, None));
        (self.delivery.tolerate)(self.chunk, &self.outcome.refusals, self.outcome.refused())
    }

    /// `first` is the row of the first of `records`.
    fn send(&mut self, call: &Call, first: u64, records: &[Vec<u8>]) -> Result<()> {
        let end = first + records.len() as u64;
        match (self.status_of(call, first..end, records)?, records.len()) {
            (status @ ..400, _) | (status, 1) => {
                self.journal.settle(end, status)?;
                self.take_outcome(end - 1, status)?;
            }
            (_, count) => {
                let (left, right) = records.split_at(count / 2);
                self.send(call, first, left)?;
                self.send(call, first + left.len() as u64, right)?;
            }
        }
        Ok(())
    }

    /// A list holds records that follow each other, and have one address and the same headers.
    fn send_all(&mut self) -> Result<()> {
        let mut first = 0;
        for (end, status) in std::mem::take(&mut self.journal.settled) {
            self.take_outcome(end - 1, status)?;
            first = end;
        }
        let (template, in_flight) = (&self.target.service.template, self.journal.in_flight);
        let (mut open, mut records, mut bytes, mut to_skip) = (None::<Call>, Vec::new(), 0, first as usize);
        for batch in ChunkReader::open(self.chunk) {
            let batch = batch?;
            let (columns, skipped) = (values_in(&batch, template)?, to_skip.min(batch.len()));
            to_skip -= skipped;
            for row in skipped..batch.len() {
                let values: Vec<_> = columns.iter().map(|column| column.cells().get(row)).collect();
                let call = template.render(&values).map_err(RunError::internal)?;
                // The list that was in flight ends where it did, so that it has the same key.
                let is_full = records.len() == self.target.batch.unwrap_or(1)
                    || bytes >= MAX_LIST_BYTES
                    || in_flight == Some(first + records.len() as u64);
                if let Some(full) = open.take_if(|open| is_full || *open != call) {
                    self.send(&full, first, &records)?;
                    (first, bytes) = (first + records.len() as u64, 0);
                    records.clear();
                }
                open = Some(call);
                bytes += records.push_mut(json::of_record(&batch.columns, row)).len();
            }
        }
        open.map_or(Ok(()), |call| self.send(&call, first, &records))
    }
}

impl Target for HttpTarget {
    fn deliver(&mut self, delivery: &Delivery<'_>) -> Result<Vec<Outcome>> {
        let send = |chunk: &Chunk| {
            let path = chunk.files.first().cloned().unwrap_or_default().with_added_extension("sent");
            let journal = Journal::open(&path).map_err(RunError::io("write", &path))?;
            let outcome = Outcome { stage: chunk.stage.clone(), ..Outcome::default() };
            let mut sending = Sending { target: self, delivery, chunk, journal, outcome, has_effect: false };
            match sending.send_all() {
                Err(error) if sending.has_effect && error.kind == ErrorKind::Permanent => {
                    Err(error.in_doubt())
                }
                Err(error) => Err(error),
                Ok(()) => {
                    _ = std::fs::remove_file(&path);
                    Ok(sending.outcome)
                }
            }
        };
        delivery.chunks.iter().map(|pending| send(pending.chunk)).collect()
    }
}
