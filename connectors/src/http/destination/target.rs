//! Sends a chunk's records, and notes beside the chunk how far it has got.

use std::{fs::File, io::Write, ops::Range, path::Path, sync::Arc};

use pipeline_api::{
    Batch, Chunk, ChunkReader, Delivery, ErrorKind, Outcome, Reason, Result, RunError, Target, digest,
};
use pipeline_data::{Fault, Value, write_json_text};
use pipeline_platform::crash_point;
use reqwest::header::{HeaderName, HeaderValue};

use crate::http::{request::Call, service::Service};

/// How the attributes that hold the values of the request's expressions start. No pipeline can name them.
pub(super) const VALUE_ATTRIBUTE: &str = "\0request ";
/// A list is sent once its records have this size.
const MAX_LIST_BYTES: usize = 8 << 20;

pub(super) fn values_in(batch: &Batch, row: usize) -> Vec<Value<'_>> {
    let columns = batch.attributes.iter().filter(|column| column.name.starts_with(VALUE_ATTRIBUTE));
    columns.map(|column| column.cells().get(row)).collect()
}

fn json_of(batch: &Batch, row: usize) -> Vec<u8> {
    let mut json = vec![b'{'];
    for column in batch.columns.iter().filter(|column| !column.is_absent(row)) {
        json.extend((json.len() > 1).then_some(b','));
        write_json_text(&column.name, &mut json);
        json.push(b':');
        column.notation.write_json(&column.cells().get(row), &mut json);
    }
    json.push(b'}');
    json
}

pub(super) struct HttpTarget {
    pub service: Arc<Service>,
    pub batch: Option<usize>,
    pub under: Option<String>,
    pub key_header: HeaderName,
}

/// The status that each request of a chunk has had, in order, so that an attempt repeats at most the one that was in
/// flight. It is not synced: what is lost of it is only sent again.
struct Journal {
    file: File,
    earlier: std::vec::IntoIter<u16>,
}

impl Journal {
    fn open(path: &Path) -> std::io::Result<Self> {
        let file = File::options().append(true).create(true).open(path)?;
        let bytes = std::fs::read(path)?;
        let statuses = bytes.as_chunks().0.iter().map(|status| u16::from_be_bytes(*status));
        let earlier: Vec<u16> = statuses.take_while(|status| (200..500).contains(status)).collect();
        file.set_len(2 * earlier.len() as u64)?;
        Ok(Self { file, earlier: earlier.into_iter() })
    }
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
        if let Some(status) = self.journal.earlier.next() {
            return Ok(status);
        }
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
        let status = service.call(&what, &call)?.status;
        if matches!(status.as_u16(), 405 | 415) || (status == 404 && !service.template.varies_url()) {
            return Err(RunError::new(format!("could not {what}: HTTP status {status}"))
                .advise("check `url` and `method`"));
        }
        crash_point("request_sent");
        self.journal
            .file
            .write_all(&status.as_u16().to_be_bytes())
            .map_err(RunError::io("write in", "the state folder"))?;
        Ok(status.as_u16())
    }

    /// `first` is the row of the first of `records`.
    fn send(&mut self, call: &Call, first: u64, records: &[Vec<u8>]) -> Result<()> {
        match (self.status_of(call, first..first + records.len() as u64, records)?, records.len()) {
            (..400, _) => self.has_effect = true,
            (status, 1) => {
                let fault =
                    Fault::new("http", format!("the service refuses the record with HTTP status {status}"));
                self.outcome.refuse(first, &Reason::new(fault, None));
                (self.delivery.tolerate)(self.chunk, &self.outcome.refusals, self.outcome.refused())?;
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
        let (mut open, mut records, mut bytes, mut first) = (None::<Call>, Vec::new(), 0, 0);
        for batch in ChunkReader::open(self.chunk) {
            let batch = batch?;
            for row in 0..batch.len() {
                let call = self
                    .target
                    .service
                    .template
                    .render(&values_in(&batch, row))
                    .map_err(RunError::internal)?;
                let is_full = records.len() == self.target.batch.unwrap_or(1) || bytes >= MAX_LIST_BYTES;
                if let Some(full) = open.take_if(|open| is_full || *open != call) {
                    self.send(&full, first, &records)?;
                    (first, bytes) = (first + records.len() as u64, 0);
                    records.clear();
                }
                open = Some(call);
                bytes += records.push_mut(json_of(&batch, row)).len();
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
