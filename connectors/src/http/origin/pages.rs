//! Fetches a service's pages, one ahead of the one that is read.

use std::{collections::HashSet, sync::Arc};

use pipeline_api::{Result, RunError};
use pipeline_data::Value;
use reqwest::Url;
use twox_hash::XxHash3_64;

use super::paging::Paging;
use crate::http::{
    json::{self, Place},
    request::Call,
    service::Service,
};

pub(super) struct Page {
    pub url: Url,
    pub records: std::vec::IntoIter<Value<'static>>,
    pub next: Option<Url>,
}

pub(super) struct Pages {
    pub service: Arc<Service>,
    /// The first request, before any paging.
    pub call: Call,
    pub paging: Paging,
    /// `None` takes an answer that is a list.
    pub records: Option<Place>,
    /// The hashes of the addresses and of the pages so far.
    pub seen: HashSet<u64>,
}

impl Pages {
    fn records_in(&self, response: &Value<'static>) -> Result<Vec<Value<'static>>> {
        let advice = "set `records` to the path of the list, or to `/` if the answer is one record; end it in `?` if an empty page lacks it";
        match (self.records.as_ref().map_or(Some(response), |place| place.find(response)), &self.records) {
            (Some(Value::List(records)), _) => Ok(records.clone()),
            (Some(record @ Value::Map(_)), Some(_)) => Ok(vec![record.clone()]),
            (None | Some(Value::Null), Some(place)) if place.is_optional() => Ok(Vec::new()),
            (_, Some(place)) => {
                Err(RunError::new(format!("the answer has no records at `{place}`")).advise(advice))
            }
            (_, None) => Err(RunError::new("the answer is not a list").advise(advice)),
        }
    }

    /// `is_first` says that `url` is that of the run's first page.
    pub(super) fn fetch(&mut self, url: Url, is_first: bool) -> Result<Page> {
        let what = format!("read {}", self.service.name);
        let blame =
            |error: RunError| RunError { message: format!("could not {what}: {}", error.message), ..error };
        let repeated = || {
            let advice = "check `paging`: a service passes over an option that it does not know";
            blame(RunError::new("the same page has come twice").advise(advice))
        };
        if !self.seen.insert(XxHash3_64::oneshot(url.as_str().as_bytes())) {
            return Err(repeated());
        }
        let reply = self.service.call(&what, &Call { url: url.clone(), ..self.call.clone() })?;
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
                    "if the service refuses a page past the last, set `paging.more`; if a cursor has expired, run with --restart --full"
                };
                return Err(blame(RunError::new(format!("HTTP status {}", reply.status)).advise(advice)));
            }
        };
        let records =
            if reply.status == 204 { Vec::new() } else { self.records_in(&response).map_err(blame)? };
        let mut bytes = Vec::new();
        records.iter().for_each(|record| record.encode(&mut bytes));
        if !records.is_empty() && !self.seen.insert(XxHash3_64::oneshot(&bytes)) {
            return Err(repeated());
        }
        let next =
            self.paging.next(&url, &reply, &response, records.len() as u64, is_first).map_err(blame)?;
        if next.as_ref().is_some_and(|next| !self.service.is_own(next)) {
            let error = RunError::new("the link to the next page leads to another host, port or scheme");
            return Err(blame(
                error.advise("set `url` to the address that the links use, or page by a `parameter`"),
            ));
        }
        Ok(Page { url, records: records.into_iter(), next: next.map(|next| self.service.public(next)) })
    }
}
