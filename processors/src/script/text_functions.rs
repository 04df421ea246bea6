//! The functions on text that scripts have in addition to rhai's own, or in their place.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use pipeline_expression::{MAX_TEXT_BYTES, Pattern, replace_text};
use rhai::{Dynamic, Engine, EvalAltResult, ImmutableString, NativeCallContext, Position};

use super::error::script_error;

const MAX_CACHED_PATTERNS: usize = 256;

thread_local! {
    /// Compiled regular expressions, by their source and by whether they must match the whole text.
    static PATTERNS: RefCell<HashMap<(ImmutableString, bool), Arc<Pattern>>> = RefCell::default();
}

fn pattern(source: ImmutableString, whole: bool) -> Result<Arc<Pattern>, Box<EvalAltResult>> {
    PATTERNS.with_borrow_mut(|cache| {
        if let Some(pattern) = cache.get(&(source.clone(), whole)) {
            return Ok(pattern.clone());
        }
        let compiled = if whole { Pattern::whole(&source) } else { Pattern::anywhere(&source) };
        let compiled = Arc::new(compiled.map_err(|_| script_error("the regular expression is not valid"))?);
        if cache.len() == MAX_CACHED_PATTERNS {
            cache.clear();
        }
        cache.insert((source, whole), compiled.clone());
        Ok(compiled)
    })
}

/// `part`, which is a slice of `text`, as a rhai string. If it is the whole text, as it usually is, nothing is copied.
fn part_of(text: &ImmutableString, part: &str) -> ImmutableString {
    if part.len() == text.len() { text.clone() } else { part.into() }
}

pub(super) fn register(engine: &mut Engine, calls_as_statements: HashSet<Position>) {
    let fault = |fault: pipeline_data::Fault| script_error(fault.cause());
    let padding = |text: &str, width: i64, fill: &str| {
        let missing =
            usize::try_from(width).unwrap_or(0).min(MAX_TEXT_BYTES).saturating_sub(text.chars().count());
        fill.chars().cycle().take(missing).collect::<String>()
    };
    engine
        .register_fn("strip", |text: ImmutableString| part_of(&text, text.trim()))
        .register_fn("strip", |text: ImmutableString, among: &str| {
            part_of(&text, text.trim_matches(|c| among.contains(c)))
        })
        .register_fn("strip_start", |text: &str, among: &str| {
            text.trim_start_matches(|c| among.contains(c)).to_owned()
        })
        .register_fn("strip_end", |text: &str, among: &str| {
            text.trim_end_matches(|c| among.contains(c)).to_owned()
        })
        .register_fn("squeeze", |text: &str| text.split_whitespace().collect::<Vec<_>>().join(" "))
        .register_fn("digits", |text: &str| text.replace(|c: char| !c.is_ascii_digit(), ""))
        .register_fn("pad_start", move |text: &str, width: i64, fill: &str| padding(text, width, fill) + text)
        .register_fn("pad_end", move |text: &str, width: i64, fill: &str| {
            [text, &padding(text, width, fill)].concat()
        })
        .register_fn("matches", move |text: &str, regex: ImmutableString| {
            pattern(regex, true)?.matches(text).map_err(fault)
        })
        .register_fn("replace_regex", move |text: &str, regex: ImmutableString, new: &str| {
            pattern(regex, false)?.replace_all(text, new).map_err(fault)
        })
        .register_fn(
            "capture",
            move |text: &str, regex: ImmutableString, group: i64| -> Result<Dynamic, Box<EvalAltResult>> {
                let groups = pattern(regex, false)?.groups(text).map_err(fault)?.unwrap_or_default();
                let span = usize::try_from(group).ok().and_then(|group| groups.get(group)?.clone());
                Ok(span.map_or(Dynamic::UNIT, |span| text[span].into()))
            },
        );

    // rhai's own `trim`, `truncate`, `remove` and `replace` change the text in place and return nothing, so that
    // `record.a = record.a.trim()` would store a null. These versions return the result, and change the text in place
    // only where the result is not used.
    let statements = Arc::new(calls_as_statements);
    let store_in_place =
        move |call: &NativeCallContext<'_>, text: &mut ImmutableString, result: ImmutableString| {
            if statements.contains(&call.call_position()) {
                *text = result.clone();
            }
            result
        };
    let (trim, truncate) = (store_in_place.clone(), store_in_place.clone());
    engine
        .register_fn("trim", move |call: NativeCallContext<'_>, text: &mut ImmutableString| {
            let trimmed = text.trim().into();
            trim(&call, text, trimmed)
        })
        .register_fn(
            "truncate",
            move |call: NativeCallContext<'_>, text: &mut ImmutableString, length: i64| {
                let kept: String = text.chars().take(usize::try_from(length).unwrap_or(0)).collect();
                truncate(&call, text, kept.into())
            },
        );
    // rhai prefers an overload with exact argument types, so each of its overloads must be replaced.
    add_remove::<ImmutableString>(engine, store_in_place.clone());
    add_remove::<char>(engine, store_in_place.clone());
    add_replace::<ImmutableString, ImmutableString>(engine, store_in_place.clone());
    add_replace::<ImmutableString, char>(engine, store_in_place.clone());
    add_replace::<char, ImmutableString>(engine, store_in_place.clone());
    add_replace::<char, char>(engine, store_in_place);
}

/// Given a call, its text and its result: stores the result in the text if the call is a statement, and returns the
/// result.
trait StoreInPlace:
    Fn(&NativeCallContext<'_>, &mut ImmutableString, ImmutableString) -> ImmutableString + Send + Sync + 'static
{
}

impl<
    F: Fn(&NativeCallContext<'_>, &mut ImmutableString, ImmutableString) -> ImmutableString
        + Send
        + Sync
        + 'static,
> StoreInPlace for F
{
}

fn add_remove<Part: ToString + Clone + Send + Sync + 'static>(
    engine: &mut Engine,
    store_in_place: impl StoreInPlace,
) {
    engine.register_fn(
        "remove",
        move |call: NativeCallContext<'_>, text: &mut ImmutableString, part: Part| {
            let rest = text.replace(&part.to_string(), "").into();
            store_in_place(&call, text, rest)
        },
    );
}

fn add_replace<Old, New>(engine: &mut Engine, store_in_place: impl StoreInPlace)
where
    Old: ToString + Clone + Send + Sync + 'static,
    New: ToString + Clone + Send + Sync + 'static,
{
    engine.register_fn(
        "replace",
        move |call: NativeCallContext<'_>, text: &mut ImmutableString, old: Old, new: New| {
            let replaced = replace_text(text, &old.to_string(), &new.to_string());
            let replaced = replaced.map_err(|_| script_error("the script built too large a value"))?.into();
            Ok::<_, Box<EvalAltResult>>(store_in_place(&call, text, replaced))
        },
    );
}
