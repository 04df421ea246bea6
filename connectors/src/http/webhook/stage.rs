//! Turns requests into batches, and answers them when their commit has been delivered.
//!
//! A checkpoint alone is not enough for an answer, since a run that has delivered nothing can still be undone.

use std::{
    collections::{HashMap, VecDeque},
    sync::Arc,
    time::Duration,
};

use axum::http::StatusCode;
use crossbeam_channel::Receiver;
use parking_lot::Mutex;
use pipeline_api::{
    Batch, Boundedness, CommitListener, Flow, Limits, MAX_FIELDS, OpenContext, Origin, OriginProperties,
    Output, Result, Resumable, RowsBuilder, RunContext, RunError, Source, StageState, StateEntry,
};
use pipeline_data::Notation;
use tokio::sync::oneshot;

use super::server::{Answer, Endpoint, Posted, listen};
use crate::tagging::stream::StreamTagger;

const COUNTS_KEY: &str = "received";
/// Followed by a slot's number, the key of a request's id. A new id takes the slot of the oldest.
const ID_KEY: &str = "id ";
const SLOTS: u64 = 10_000;
const PATIENCE: Duration = Duration::from_millis(20);

type Reply = oneshot::Sender<Answer>;

/// The requests that await their answers, each with its number.
#[derive(Clone, Default)]
struct Waiting(Arc<Mutex<VecDeque<(u64, Reply)>>>);

pub(super) struct WebhookOrigin {
    endpoint: Arc<Endpoint>,
    tagger: StreamTagger,
    source: Arc<Source>,
    limits: Limits,
    /// `None` in a run that may take no request.
    requests: Option<Receiver<Posted>>,
    /// A request of which some records have yet to be emitted, with those in reverse order.
    current: Option<Posted>,
    waiting: Waiting,
    /// How many requests and records have ever been taken.
    counts: (u64, u64),
    /// By the digest of an id, that of its body; and by slot, the id.
    bodies: HashMap<String, String>,
    slots: HashMap<u64, String>,
    unsaved: Vec<StateEntry>,
    has_news: bool,
}

fn counts_in(saved: Option<&str>) -> Result<(u64, u64)> {
    saved.map_or(Ok((0, 0)), serde_json::from_str).map_err(|_| RunError::damaged_progress())
}

impl WebhookOrigin {
    pub(super) fn new(endpoint: Endpoint, tagger: StreamTagger) -> Self {
        Self {
            source: Arc::new(Source::rows(&format!("the webhook {}", endpoint.path))),
            endpoint: endpoint.into(),
            tagger,
            limits: Limits::default(),
            requests: None,
            current: None,
            waiting: Waiting::default(),
            counts: (0, 0),
            bodies: HashMap::new(),
            slots: HashMap::new(),
            unsaved: Vec::new(),
            has_news: false,
        }
    }

    fn remember(&mut self, slot: u64, id: &str, body: &str) {
        self.slots.insert(slot, id.into()).into_iter().for_each(|oldest| _ = self.bodies.remove(&oldest));
        self.bodies.insert(id.into(), body.into());
    }

    /// The next request that is to be answered. One that has been taken before comes without its records.
    fn next_request(&mut self, patience: Duration, output: &mut Output) -> Option<Posted> {
        loop {
            let mut posted = self.requests.as_ref()?.recv_timeout(patience).ok()?;
            match posted.id.as_ref().and_then(|(id, body)| Some(self.bodies.get(id)? == body)) {
                // Its sender has given up, and will send it again.
                _ if posted.answer.is_closed() => continue,
                Some(false) => {
                    _ = posted.answer.send((
                        StatusCode::UNPROCESSABLE_ENTITY,
                        "this id has come before, with another body\n",
                    ));
                    continue;
                }
                Some(true) => {
                    output.note("requests that had come before", 1);
                    (posted.records, posted.id) = (Vec::new(), None);
                }
                None => output.note("requests", 1),
            }
            output.bytes(posted.bytes);
            posted.records.reverse();
            return Some(posted);
        }
    }

    fn finish(&mut self, posted: Posted) {
        self.counts.0 += 1;
        if let Some((id, body)) = &posted.id {
            let slot = self.counts.0 % SLOTS;
            self.remember(slot, id, body);
            self.unsaved.push(StateEntry { key: format!("{ID_KEY}{slot}"), value: format!("{id} {body}") });
        }
        self.waiting.0.lock().push_back((self.counts.0, posted.answer));
        self.has_news = true;
    }
}

impl Origin for WebhookOrigin {
    fn properties(&self) -> OriginProperties {
        OriginProperties {
            boundedness: Boundedness::Endless,
            is_incremental: true,
            input: self.source.name.clone(),
            guarantee: Some("every request that is answered with a 200; once if it has an id, and otherwise as often as it is sent".into()),
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.limits = context.limits;
        if self.endpoint.proof.is_void() {
            return Err(
                RunError::new("the token or the signature's secret is empty").advise("give it a value")
            );
        }
        let saved = context.restored_state();
        self.counts = counts_in(saved.get(COUNTS_KEY).copied())?;
        for (key, value) in saved {
            if let Some((slot, (id, body))) =
                key.strip_prefix(ID_KEY).and_then(|it| it.parse().ok()).zip(value.split_once(' '))
            {
                self.remember(slot, id, body);
            }
        }
        self.tagger.restore(context);
        if context.run.is_dry_run {
            tracing::info!(
                "a webhook has records only while it runs; give it some in a case for `pipeline test`"
            );
        }
        let listens = !context.run.is_dry_run && !context.run.is_catching_up;
        self.requests = listens.then(|| listen(&self.endpoint)).transpose()?;
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        if self.requests.is_none() {
            return Ok(Flow::End);
        }
        let (mut rows, first) = (RowsBuilder::default(), self.counts.1 + 1);
        let mut patience = PATIENCE;
        while (output.counts.bytes as usize) < self.limits.batch_bytes
            && let Some(mut posted) =
                self.current.take().or_else(|| self.next_request(std::mem::take(&mut patience), output))
        {
            let fits = |rows: &RowsBuilder, count: u64, fields: &Vec<_>| {
                count == 0
                    || (count < self.limits.batch_rows as u64
                        && rows.suits(fields)
                        && rows.width() + fields.len() <= MAX_FIELDS)
            };
            while let Some(fields) =
                posted.records.pop_if(|fields| fits(&rows, self.counts.1 + 1 - first, fields))
            {
                rows.push(&fields).map_err(RunError::internal)?;
                self.counts.1 += 1;
            }
            if !posted.records.is_empty() {
                self.current = Some(posted);
                break;
            }
            self.finish(posted);
        }
        if self.counts.1 >= first {
            let columns = rows.finish().into_iter().map(|column| column.with_notation(Notation::JsonValue));
            let mut batch =
                Batch::new(columns.collect(), self.source.clone(), Vec::from_iter(first..=self.counts.1))
                    .sparse();
            self.tagger.tag(&mut batch, &[], false)?;
            output.emit(batch);
        }
        Ok(if self.current.is_none() && self.has_news { Flow::Idle } else { Flow::More })
    }

    /// A request is loaded whole or not at all.
    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        self.current.is_none().then(|| {
            self.has_news = false;
            let counts =
                StateEntry { key: COUNTS_KEY.into(), value: serde_json::json!(self.counts).to_string() };
            self.unsaved.drain(..).chain([counts]).chain(self.tagger.checkpoint()).collect()
        })
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        Some(self)
    }

    fn commit_listener(&self) -> Option<Box<dyn CommitListener>> {
        Some(Box::new(self.waiting.clone()))
    }
}

impl Resumable for WebhookOrigin {
    fn describe(&self, entry: &StateEntry) -> Option<String> {
        let (requests, records) = counts_in(Some(&entry.value)).ok().filter(|_| entry.key == COUNTS_KEY)?;
        Some(format!("{requests} request(s) with {records} record(s) taken"))
    }
}

impl CommitListener for Waiting {
    fn committed(&self, run: &RunContext, state: &StageState, is_last: bool) -> Result<()> {
        let (delivered, _) = counts_in(state.this_run.get(COUNTS_KEY).map(String::as_str))?;
        let mut waiting = self.0.lock();
        while let Some((_, answer)) = waiting.pop_front_if(|(number, _)| *number <= delivered) {
            _ = answer.send((StatusCode::OK, "loaded\n"));
        }
        // The server's thread needs a moment to write the answers before the process ends.
        if is_last && run.stop.is_requested() {
            std::thread::sleep(Duration::from_millis(100));
        }
        Ok(())
    }
}
