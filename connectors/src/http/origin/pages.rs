//! Fetches a service's pages, one ahead of the one that is read.

use std::{collections::HashSet, sync::Arc};

use pipeline_api::{Result, RunError};
use pipeline_data::Value;
use pipeline_storage::http::seconds_of;
use reqwest::Url;
use twox_hash::XxHash3_64;

use super::{paging::Paging, seam::Seam};
use crate::concealment::Concealment;
use crate::http::{
    json::{self, ResponsePath},
    request::Call,
    service::{Reply, Service},
    signs,
};

pub(super) struct Page {
    pub url: Url,
    pub records: std::vec::IntoIter<Value<'static>>,
    pub next: Option<Url>,
    /// When the service has answered, by its own clock, in seconds since 1970.
    pub date: Option<i64>,
    /// Set if the next page may shift.
    pub seam: Option<Seam>,
}

pub(super) struct Pages {
    pub service: Arc<Service>,
    /// The first request, before any paging.
    pub call: Call,
    pub paging: Paging,
    /// `None` takes an answer that is a list.
    pub records: Option<ResponsePath>,
    /// The hashes of the addresses and of the pages so far.
    pub seen: HashSet<u64>,
    /// `None` if the totals that the answers give are not checked.
    pub tally: Option<Tally>,
    /// The hashes of the last page's records.
    pub last_page: Vec<u64>,
    pub concealment: Concealment,
}

/// Compares the records of all the pages with the totals that the answers give. Those may change during a run.
#[derive(Default)]
pub(super) struct Tally {
    pub records: u64,
    /// Where the total stands, and its lowest and highest value.
    totals: Option<(String, u64, u64)>,
}

impl Tally {
    fn add(&mut self, count: u64, total: Option<(String, u64)>) {
        self.records += count;
        // A total that is no more than the page has may count only that page.
        if let Some((place, total)) = total.filter(|(_, total)| *total > count) {
            let (_, lowest, highest) = self.totals.get_or_insert((place, total, total));
            (*lowest, *highest) = (total.min(*lowest), total.max(*highest));
        }
    }

    fn check(&self) -> Result<()> {
        match &self.totals {
            Some((place, lowest, highest)) if !(lowest..=highest).contains(&&self.records) => {
                Err(RunError::new(format!("by `{place}` there are {highest} records, and the pages have {}", self.records))
                    .advise("check `paging`, and whether pages `start` at 0; if that number counts something else, set `check_total` to false"))
            }
            _ => Ok(()),
        }
    }
}

pub(super) fn hash_of(record: &Value<'_>) -> u64 {
    let mut bytes = Vec::new();
    record.encode(&mut bytes);
    XxHash3_64::oneshot(&bytes)
}

fn blaming(what: String) -> impl Fn(RunError) -> RunError {
    move |error| RunError { message: format!("could not {what}: {}", error.message), ..error }
}

impl Pages {
    fn records_in(&self, response: &Value<'static>) -> Result<Vec<Value<'static>>> {
        let advice = "set `records` to the path of the list, or to `/` if the answer is one record; end it in `?` if an empty page lacks it";
        let is_one_record = self.records.as_ref().is_some_and(ResponsePath::is_whole);
        if let Some(key) = signs::failure(response).filter(|_| !is_one_record) {
            return Err(RunError::new(format!("the answer reports a failure under `{key}`"))
                .advise("check `url` and `auth`, or run again later"));
        }
        // Such a list shows that an optional path is misspelt.
        let is_list_of_objects = |(_, value): &(String, Value<'_>)| matches!(value, Value::List(items) if matches!(items.first(), Some(Value::Map(_))));
        let has_other_records = self.last_page.is_empty()
            && matches!(response, Value::Map(entries) if entries.iter().any(is_list_of_objects));
        match (self.records.as_ref().map_or(Some(response), |place| place.find(response)), &self.records) {
            (Some(Value::List(records)), _) => Ok(records.clone()),
            (Some(record @ Value::Map(_)), Some(_)) => Ok(vec![record.clone()]),
            (None | Some(Value::Null), Some(place)) if place.is_optional() && !has_other_records => {
                Ok(Vec::new())
            }
            (_, Some(place)) => {
                Err(RunError::new(format!("the answer has no records at `{place}`")).advise(advice))
            }
            (_, None) => Err(RunError::new("the answer is not a list").advise(advice)),
        }
    }

    fn what(&self) -> String {
        format!("read {}", self.service.name)
    }

    /// The answer, its JSON and its records.
    fn ask(&self, url: &Url, is_first: bool) -> Result<(Reply, Value<'static>, Vec<Value<'static>>)> {
        let blame = blaming(self.what());
        let reply = self.service.call(&self.what(), &Call { url: url.clone(), ..self.call.clone() })?;
        let response = match reply.status.as_u16() {
            204 => Value::List(Vec::new()),
            200..=299 => json::parse(&reply.body).map_err(|fault| {
                blame(
                    RunError::new(format!("the answer is not whole JSON: {fault}"))
                        .advise("check `url`; a file of another format is read by a file_origin"),
                )
            })?,
            _ => {
                let advice = if is_first {
                    "check `url` and its options"
                } else {
                    "if the service refuses a page past the last, set `paging.more`; if a cursor has expired, run with --restart --full, and first empty a target that would keep records twice"
                };
                return Err(blame(RunError::new(format!("HTTP status {}", reply.status)).advise(advice)));
            }
        };
        let records =
            if reply.status == 204 { Vec::new() } else { self.records_in(&response).map_err(blame)? };
        Ok((reply, response, records))
    }

    /// `is_first` says that `url` is that of the run's first page. `seam` is the end of the page before.
    pub(super) fn fetch(&mut self, url: Url, is_first: bool, seam: Option<&Seam>) -> Result<Page> {
        let blame = &blaming(self.what());
        let repeated = || {
            let advice = "check `paging`: a service passes over an option that it does not know";
            blame(RunError::new("the same page has come twice").advise(advice))
        };
        if !self.seen.insert(XxHash3_64::oneshot(url.as_str().as_bytes())) {
            return Err(repeated());
        }
        let (reply, response, mut records) = self.ask(&url, is_first)?;
        let hashes: Vec<u64> = records.iter().map(hash_of).collect();
        let bytes: Vec<u8> = hashes.iter().flat_map(|hash| hash.to_le_bytes()).collect();
        if !records.is_empty() && !self.seen.insert(XxHash3_64::oneshot(&bytes)) {
            return Err(repeated());
        }
        if self.last_page.len() > 2
            && self.last_page[0] != self.last_page[1]
            && hashes.starts_with(&self.last_page[1..])
        {
            let error = RunError::new("a page starts only one record after the one before");
            return Err(blame(
                error.advise("check `paging`: an offset may have been taken for a page's number"),
            ));
        }
        self.last_page = hashes;
        let next = self.paging.next(&url, &reply, &response, &records, is_first).map_err(blame)?;
        let total = signs::total(&reply, &response);
        let count = total.as_ref().map(|(_, total)| *total).filter(|total| *total > records.len() as u64);
        let may_shift = next.as_ref().is_some_and(|next| self.paging.may_shift(next));
        let own_seam = may_shift.then(|| Seam::after(url.to_string(), &records, count, &self.concealment));
        if let Some(seam) = seam.filter(|seam| seam.is_known()) {
            let earlier = Url::parse(&seam.url).ok().filter(|url| self.service.is_own(url));
            let (.., again) = self.ask(&earlier.ok_or_else(RunError::damaged_progress)?, false)?;
            records = seam.mend(again, records, &self.concealment).map_err(blame)?;
        }
        if let Some(tally) = &mut self.tally {
            // A resumed run knows the earlier total only from the seam.
            tally.add(0, total.clone().zip(seam).and_then(|((place, _), seam)| Some((place, seam.total?))));
            tally.add(records.len() as u64, total);
            if next.is_none() {
                tally.check().map_err(blame)?;
            }
        }
        let date = reply.headers.get("date").and_then(|date| seconds_of(date.to_str().ok()?));
        if next.as_ref().is_some_and(|next| !self.service.is_own(next)) {
            let error = RunError::new("the link to the next page leads to another host, port or scheme");
            return Err(blame(
                error.advise("set `url` to the address that the links use, or page by a `parameter`"),
            ));
        }
        Ok(Page {
            url,
            date,
            seam: own_seam,
            records: records.into_iter(),
            next: next.map(|next| self.service.public(next)),
        })
    }
}
