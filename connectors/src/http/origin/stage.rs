//! Turns pages into batches, and saves the page to go on at.

use std::sync::Arc;

use pipeline_api::{
    Batch, Flow, Limits, MAX_FIELDS, OpenContext, Origin, OriginProperties, Output, Reason, Result,
    Resumable, RowsBuilder, RunError, Source, StateEntry,
};
use pipeline_data::{Fault, Notation, Value, same_name};
use reqwest::Url;
use serde::{Deserialize, Serialize};

use super::{
    pages::{Page, Pages},
    paging::with_option,
    seam::Seam,
    watermark::{Mark, Moment, Watermark},
};
use crate::tagging::sensitive::Sensitive;

const PROGRESS_KEY: &str = "progress";

/// The origin's one state entry.
#[derive(Default, Serialize, Deserialize)]
struct Progress {
    /// What the runs that have finished have read.
    reached: Mark,
    /// The same, with what the unfinished run has read.
    highest: Mark,
    /// The address of the unfinished run's next page.
    next: Option<String>,
    /// The end of the page before that.
    seam: Option<Seam>,
    /// The records before that page.
    rows: u64,
    /// When the unfinished run had its first page, by the service's clock.
    began: Option<i64>,
    /// The service's identity, and the settings of `incremental`. The position is valid only while these stay the same.
    request: String,
}

pub(super) struct HttpOrigin {
    pages: Pages,
    watermark: Option<Watermark>,
    sensitive: Sensitive,
    source: Arc<Source>,
    limits: Limits,
    progress: Progress,
    /// The page that is being read, and the one after it. A page is passed on only once the next has proved to differ, so
    /// a service that ignores the paging never has a record delivered twice.
    current: Option<Page>,
    ahead: Option<Page>,
    /// Some records of the current page have been emitted.
    is_within_page: bool,
    /// A batch has had every field that `sensitive` names.
    has_shown_sensitive_fields: bool,
}

impl HttpOrigin {
    pub(super) fn new(pages: Pages, watermark: Option<Watermark>, sensitive: Sensitive) -> Self {
        Self {
            source: Arc::new(Source::rows(&pages.service.name)),
            pages,
            watermark,
            sensitive,
            limits: Limits::default(),
            progress: Progress::default(),
            current: None,
            ahead: None,
            is_within_page: false,
            has_shown_sensitive_fields: false,
        }
    }

    /// A position holds only for the request that gave it, unless the settings repeat it as their own start.
    fn check_change_of_request(&self) -> Result<()> {
        let remedy = match self
            .watermark
            .as_ref()
            .and_then(|watermark| watermark.unconfirmed(&self.progress.reached))
        {
            _ if self.progress.next.is_some() => "to read from the start, run with --restart --full".into(),
            Some(value) => format!(
                "if it gives the same records, set `incremental.start` to \"{value}\"; to read from the start, run with --full"
            ),
            None => return Ok(()),
        };
        Err(RunError::new("the saved position is that of another `url`, `headers`, `body` or `incremental`")
            .advise(format!("{remedy}; other records need a pipeline with another `name`")))
    }

    fn fetch_first(&mut self) -> Result<Page> {
        if let Some(next) = &self.progress.next {
            let url = Url::parse(next)
                .ok()
                .filter(|url| self.pages.service.is_own(url))
                .ok_or_else(RunError::damaged_progress)?;
            return self.pages.fetch(url, false, self.progress.seam.as_ref());
        }
        let mut url = self.pages.call.url.clone();
        if let Some(watermark) = &self.watermark
            && let Some(since) = watermark.since(&self.progress.reached)
        {
            url = with_option(url, &watermark.parameter, since);
        }
        let page = self.pages.fetch(self.pages.paging.first(url), true, None)?;
        // No record can change behind a read of a single page, so that needs no margin.
        self.progress.began = page.date.filter(|_| page.next.is_some());
        self.progress.highest = self.progress.reached.without_recent();
        Ok(page)
    }

    fn batch_of(&mut self, page: &mut Page, output: &mut Output) -> Result<Batch> {
        let (mut rows, mut positions, mut bytes) = (RowsBuilder::default(), Vec::new(), 0);
        while positions.len() < self.limits.batch_rows
            && bytes < self.limits.batch_bytes
            && let Some(record) = page.records.as_slice().first()
        {
            let Progress { reached, highest, rows: position, began, next, .. } = &mut self.progress;
            let moment = Moment { began: *began, is_first_page: next.is_none() };
            let pushed = match record {
                Value::Map(fields)
                    if !positions.is_empty()
                        && (!rows.suits(fields) || rows.width() + fields.len() > MAX_FIELDS) =>
                {
                    break;
                }
                Value::Map(fields) => {
                    let is_new = self
                        .watermark
                        .as_ref()
                        .map_or(Ok(true), |watermark| watermark.take(record, reached, highest, moment))?;
                    is_new.then(|| rows.push(fields))
                }
                other => Some(Err(Fault::new(
                    "json",
                    format!("a record must be a JSON object, not a {}", other.kind()),
                ))),
            };
            *position += 1;
            match pushed {
                Some(Ok(())) => positions.push(*position),
                Some(Err(fault)) => output.reject_unparsed(&self.source, *position, Reason::new(fault, None)),
                None => output.note("records skipped as already loaded", 1),
            }
            bytes += record.byte_size();
            page.records.next();
        }
        output.bytes(bytes);
        let columns = rows.finish().into_iter().map(|column| column.with_notation(Notation::JsonValue));
        Ok(Batch::new(columns.collect(), self.source.clone(), positions).sparse())
    }

    fn tag(&mut self, batch: &mut Batch) -> Result<()> {
        let tagged = self.sensitive.tag_and_check(&mut batch.columns, &self.source);
        // Records show that a name is right by having it once, not in every batch.
        if !std::mem::replace(&mut self.has_shown_sensitive_fields, true) {
            tagged?;
        }
        let Some(Watermark { field, .. }) = &self.watermark else { return Ok(()) };
        if batch
            .columns
            .iter()
            .any(|column| column.tag.is_some() && field.top().is_some_and(|top| same_name(top, &column.name)))
        {
            let error = RunError::new(format!(
                "`{field}` is sensitive, and its highest value would be saved and sent"
            ));
            return Err(error.advise("name another field in `incremental.field`"));
        }
        Ok(())
    }
}

impl Origin for HttpOrigin {
    fn properties(&self) -> OriginProperties {
        OriginProperties {
            is_incremental: self.watermark.is_some(),
            input: self.source.name.clone(),
            guarantee: self.watermark.as_ref().map(|watermark| {
                format!("finds the records whose `{}` has risen; misses those that are deleted, or appear with a lower value", watermark.field)
            }),
            ..OriginProperties::default()
        }
    }

    fn open(&mut self, context: &OpenContext<'_>) -> Result<()> {
        self.limits = context.limits;
        if let Some(saved) = context.restored_state().get(PROGRESS_KEY) {
            self.progress = serde_json::from_str(saved).map_err(|_| RunError::damaged_progress())?;
        }
        let options =
            self.watermark.as_ref().map(|watermark| format!(" {} {}", watermark.field, watermark.parameter));
        let request = format!("{}{}", self.pages.service.identity, options.unwrap_or_default());
        let earlier = std::mem::replace(&mut self.progress.request, request);
        if earlier != self.progress.request {
            self.check_change_of_request()?;
            let starts_from_top =
                self.watermark.as_ref().is_some_and(|it| it.since(&Mark::default()).is_none());
            if earlier == self.pages.service.identity && starts_from_top && !context.repeats.is_idempotent() {
                return Err(RunError::new(
                    "a run without `incremental` has loaded these records, and this one would add them again",
                )
                .advise("set `incremental.start` past those; or empty the target, and run with --full"));
            }
        }
        if let Some(tally) = &mut self.pages.tally {
            tally.records = self.progress.rows;
        }
        Ok(())
    }

    fn read(&mut self, output: &mut Output) -> Result<Flow> {
        let mut page = self.current.take().map_or_else(|| self.fetch_first(), Ok)?;
        if let Some(next) = page.next.take() {
            self.ahead = Some(self.pages.fetch(next, false, page.seam.as_ref())?);
        }
        let mut batch = self.batch_of(&mut page, output)?;
        if !batch.is_empty() {
            self.tag(&mut batch)?;
            output.emit(batch);
        }
        self.is_within_page = page.records.len() > 0;
        output.note("pages", usize::from(!self.is_within_page));
        self.progress.seam = page.seam.clone();
        self.current = if self.is_within_page { Some(page) } else { self.ahead.take() };
        if !self.is_within_page {
            self.progress.next = self.current.as_ref().map(|page| page.url.to_string());
        }
        if self.current.is_some() {
            return Ok(Flow::More);
        }
        (self.progress.reached, self.progress.rows) = (self.progress.highest.clone(), 0);
        Ok(Flow::End)
    }

    fn checkpoint(&mut self) -> Option<Vec<StateEntry>> {
        let entry =
            || StateEntry { key: PROGRESS_KEY.into(), value: serde_json::json!(self.progress).to_string() };
        (!self.is_within_page).then(|| vec![entry()])
    }

    fn as_resumable(&mut self) -> Option<&mut dyn Resumable> {
        Some(self)
    }
}

impl Resumable for HttpOrigin {
    fn describe(&self, entry: &StateEntry) -> Option<String> {
        let Progress { reached, next, rows, .. } = serde_json::from_str(&entry.value).ok()?;
        let since = self.watermark.as_ref().and_then(|watermark| {
            Some(format!("read up to `{}` = {}", watermark.field, watermark.since(&reached)?))
        });
        let lines: Vec<String> = since
            .into_iter()
            .chain(next.map(|_| format!("the next page starts after record {rows}")))
            .collect();
        (!lines.is_empty()).then(|| lines.join("\n"))
    }
}
