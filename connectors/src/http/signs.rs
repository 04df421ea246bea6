//! What an answer says of itself beside its records, in the words that well-known services use. These signs only ever
//! stop a run whose settings would otherwise take a part for the whole.

use pipeline_data::Value;
use regex::regex;

use super::service::Reply;

pub(super) fn is_set(value: &Value<'_>) -> bool {
    !matches!(value, Value::Null | Value::Boolean(false)) && value.as_str() != Some("")
}

pub(super) fn next_in_header(reply: &Reply) -> Option<&str> {
    let links = reply.headers.get_all("link").iter().filter_map(|links| links.to_str().ok());
    let next = regex!(r#"(?i)<([^>]*)>[^<]*;\s*rel\s*=\s*(?:next\b|"(?:[^"]* )?next[ "])"#);
    links.filter_map(|links| Some(next.captures(links)?.get(1)?.as_str())).next()
}

/// The path and the result of the first entry outside any list that `test` accepts. `test` gets the key in lower case,
/// without `_` and `-`.
fn find<T>(value: &Value<'_>, test: &impl Fn(&str, &Value<'_>) -> Option<T>) -> Option<(String, T)> {
    let Value::Map(entries) = value else { return None };
    entries.iter().find_map(|(key, value)| {
        let own = test(&key.to_ascii_lowercase().replace(['_', '-'], ""), value)
            .map(|found| (String::new(), found));
        own.or_else(|| find(value, test)).map(|(below, found)| (format!("/{key}{below}"), found))
    })
}

/// Where the answer says that more pages follow.
pub(super) fn more(reply: &Reply, response: &Value<'_>) -> Option<String> {
    let next =
        regex!(r"^(@odata\.)?next(page|cursor|token|link|url|offset|records)*$|^has(more|next(page)?)$");
    let says_more = |word: &str, value: &Value<'_>| match (word, value) {
        ("last" | "islast" | "endofstream", Value::Boolean(is_last)) => !is_last,
        ("offset", _) => value.as_str().is_some_and(|text| text.contains(char::is_alphabetic)),
        ("link" | "links", Value::List(links)) => links.iter().any(|link| {
            let is_next = |word: &str, value: &Value<'_>| {
                (word.starts_with("rel") && value.as_str() == Some("next")).then_some(())
            };
            find(link, &is_next).is_some()
        }),
        _ => next.is_match(word) && is_set(value),
    };
    let in_body = find(response, &|word, value| says_more(word, value).then_some(())).map(|(path, ())| path);
    let has_next_page = reply.headers.get("x-next-page").is_some_and(|page| !page.is_empty());
    in_body.or(next_in_header(reply).map(|_| "Link".into())).or(has_next_page.then(|| "X-Next-Page".into()))
}

/// Where the answer says how many records all the pages have, and that number.
pub(super) fn total(reply: &Reply, response: &Value<'_>) -> Option<(String, u64)> {
    let total = regex!(r"^(@odata\.count|total(count|results|items|records|size|elements)?)$");
    let number =
        |value: &Value<'_>| if let Value::Long(number) = value { u64::try_from(*number).ok() } else { None };
    let in_body = find(response, &|word, value| {
        let below = || {
            find(value, &|word, value| number(value).filter(|_| word == "value")).map(|(_, number)| number)
        };
        total.is_match(word).then(|| number(value).or_else(below))?
    });
    in_body.or_else(|| {
        Some(("X-Total-Count".into(), reply.headers.get("x-total-count")?.to_str().ok()?.parse().ok()?))
    })
}

/// The key by which an answer with the status 200 reports a failure.
pub(super) fn failure<'v>(response: &'v Value<'_>) -> Option<&'v str> {
    let Value::Map(entries) = response else { return None };
    let reports_failure = |(key, value): &&(String, Value<'_>)| match (key.as_str(), value) {
        ("ok" | "success", Value::Boolean(is_ok)) => !is_ok,
        ("error" | "errors", Value::List(items)) => !items.is_empty(),
        ("error" | "errors", Value::Map(entries)) => !entries.is_empty(),
        ("errors", Value::Boolean(has_errors)) => *has_errors,
        ("error", _) => is_set(value) && !matches!(value, Value::Long(0)),
        _ => false,
    };
    entries.iter().find(reports_failure).map(|(key, _)| key.as_str())
}
