//! Finds the page that follows another.

use pipeline_api::{Builder, Result, RunError};
use pipeline_data::Value;
use reqwest::Url;
use schemars::JsonSchema;
use serde::Deserialize;

use crate::http::{
    auth::remove_option,
    json::ResponsePath,
    service::Reply,
    signs::{self, is_set, next_in_header},
};

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
enum PagingType {
    /// The answer has the next page's address: in `field`, or else in its header `Link`.
    #[default]
    Link,
    /// The answer has a cursor in `field`, which is sent as `parameter`.
    Cursor,
    /// `parameter` is the page's number. An empty page is the end.
    Page,
    /// `parameter` is the number of records so far. An empty page is the end.
    Offset,
    /// The first answer is all that is wanted, whatever it says.
    None,
}

#[derive(Default, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub(super) struct PagingSettings {
    /// How the next page is asked for.
    #[serde(rename = "type")]
    kind: PagingType,
    /// The path in the answer of the next address or cursor. Where that is missing, null or empty, the pages end.
    field: Option<String>,
    /// In the place of `field`: the path in the page's last record of the cursor, such as `id`. An empty page is the end.
    last: Option<String>,
    /// The option of the address that chooses the page.
    parameter: Option<String>,
    /// The first page's number or offset. The default is 1 for a page, and 0 for an offset.
    start: Option<u64>,
    /// The path in the answer of a flag such as `has_more`. Where that is false or null, the pages end.
    more: Option<String>,
    /// Says that no record is added or deleted during a read, so that no page need be asked for twice.
    #[serde(default)]
    steady: bool,
}

pub(super) struct Paging {
    kind: PagingType,
    field: Option<ResponsePath>,
    last: Option<ResponsePath>,
    parameter: String,
    start: u64,
    more: Option<ResponsePath>,
    is_steady: bool,
}

impl PagingSettings {
    pub(super) fn build(self, builder: &mut Builder<'_>) -> Option<Paging> {
        let (kind, has_field, has_parameter) = (self.kind, self.field.is_some(), self.parameter.is_some());
        let fault = match kind {
            PagingType::Link if has_parameter => Some("a link takes no `parameter`"),
            PagingType::Cursor if has_field == self.last.is_some() || !has_parameter => {
                Some("a cursor needs `parameter`, and either `field` or `last`")
            }
            _ if self.last.is_some() && kind != PagingType::Cursor => Some("only a cursor takes `last`"),
            PagingType::Page | PagingType::Offset if has_field || !has_parameter => {
                Some("this needs a `parameter`, and no `field`")
            }
            _ => None,
        };
        fault.into_iter().for_each(|fault| builder.report_error(&["paging"], fault));
        let mut place = |key, path: Option<String>| {
            path.and_then(|path| ResponsePath::build(&["paging", key], &path, builder))
        };
        let (field, last, more) =
            (place("field", self.field), place("last", self.last), place("more", self.more));
        let start = self.start.unwrap_or((kind == PagingType::Page).into());
        Some(Paging {
            kind,
            field,
            last,
            parameter: self.parameter.unwrap_or_default(),
            start,
            more,
            is_steady: self.steady,
        })
    }
}

pub(super) fn with_option(mut url: Url, name: &str, value: &str) -> Url {
    remove_option(&mut url, name);
    url.query_pairs_mut().append_pair(name, value);
    url
}

impl Paging {
    pub(super) fn wants_all(&self) -> bool {
        self.kind != PagingType::None
    }

    /// Whether the page at this address has other records once an earlier one has been added or deleted.
    pub(super) fn may_shift(&self, url: &Url) -> bool {
        let is_number = |(name, value): (std::borrow::Cow<'_, str>, std::borrow::Cow<'_, str>)| {
            regex::regex!(r"(?i)^\$?(page|offset|skip|start)\W*(number|index|at|offset)?\W*$")
                .is_match(&name.replace('_', ""))
                && value.parse::<u64>().is_ok()
        };
        !self.is_steady
            && (matches!(self.kind, PagingType::Page | PagingType::Offset)
                || url.query_pairs().any(is_number))
    }

    pub(super) fn first(&self, url: Url) -> Url {
        match self.kind {
            PagingType::Page | PagingType::Offset => {
                with_option(url, &self.parameter, &self.start.to_string())
            }
            _ => url,
        }
    }

    /// `url` has given `reply`, whose JSON is `response` and has `records`. `None` after the last page.
    pub(super) fn next(
        &self,
        url: &Url,
        reply: &Reply,
        response: &Value<'static>,
        records: &[Value<'static>],
        is_first: bool,
    ) -> Result<Option<Url>> {
        let count = records.len() as u64;
        let lacks = |place: &ResponsePath| {
            RunError::new(format!("the answer lacks `{place}`")).advise("check `paging.more`")
        };
        let more = self
            .more
            .as_ref()
            .map(|place| place.find(response).map(is_set).ok_or_else(|| lacks(place)))
            .transpose()?;
        let found = match self.last.as_ref().zip(records.last()) {
            Some((place, last)) => {
                Some(place.find(last).filter(|cursor| is_set(cursor)).ok_or_else(|| {
                    RunError::new(format!("a page's last record lacks `{place}`"))
                        .advise("check `paging.last`")
                })?)
            }
            None => self.field.as_ref().and_then(|place| place.find(response)),
        };
        let text = found.filter(|value| is_set(value)).map(|value| value.borrowed().into_text());
        let number = || {
            url.query_pairs()
                .find(|(name, _)| *name == self.parameter)
                .and_then(|(_, number)| number.parse::<u64>().ok())
        };
        let advance = |step: u64| {
            Some(with_option(url.clone(), &self.parameter, &number()?.saturating_add(step).to_string()))
        };
        let next = match self.kind {
            PagingType::None => return Ok(None),
            _ if more == Some(false) => return Ok(None),
            PagingType::Link => {
                let link = if self.field.is_some() { text.as_deref() } else { next_in_header(reply) };
                let unusable = |_| {
                    RunError::new("the link to the next page is no address")
                        .advise("if it is a cursor, set `paging.type` to `cursor`")
                };
                link.map(|link| reply.url.join(link)).transpose().map_err(unusable)?
            }
            PagingType::Cursor => text.map(|cursor| with_option(url.clone(), &self.parameter, &cursor)),
            PagingType::Page if count > 0 || more.is_some() => advance(1),
            PagingType::Offset if count > 0 => advance(count),
            PagingType::Page | PagingType::Offset => None,
        };
        // A setting that is missing or misspelt would end the pages at the first.
        let sign = match &self.more {
            Some(place) => Some(place.to_string()),
            None => signs::more(reply, response).filter(|_| is_first && found.is_none() && count > 0),
        };
        match (next, sign) {
            (None, Some(sign)) => Err(RunError::new(format!(
                "by `{sign}` the answer says that more pages follow, and `paging` finds none"
            ))
            .advise("set `paging`; or, to read only the first answer, give it the `type` `none`")),
            (next, _) => Ok(next),
        }
    }
}
