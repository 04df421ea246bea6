//! The rhai engine that scripts run in: its limits, and its text helpers.

use std::{
    cell::RefCell,
    collections::{HashMap, HashSet},
    sync::Arc,
};

use pipeline_expression::Pattern;
use rhai::{Dynamic, Engine, EvalAltResult, ImmutableString, NativeCallContext, Position};

use super::failure;

const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_ELEMENTS: usize = 1_000_000;
const MAX_CALL_DEPTH: usize = 64;
const MAX_PRINTED_LINES: usize = 100;
const MAX_CACHED_PATTERNS: usize = 256;

thread_local! {
    /// Held back until the script ends, when it is known whether it read a sensitive field.
    static PRINTED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
    static PATTERNS: RefCell<HashMap<(ImmutableString, bool), Arc<Pattern>>> = RefCell::default();
}

pub(super) fn take_printed() -> Vec<String> {
    PRINTED.take()
}

fn print(line: &str) {
    PRINTED.with_borrow_mut(|lines| lines.extend((lines.len() < MAX_PRINTED_LINES).then(|| line.to_owned())));
}

/// rhai has no way to a file or the network once modules are compiled out, as they are here.
pub(super) fn engine(max_operations: u64) -> Engine {
    let mut engine = Engine::new();
    let no_sleep = || -> Result<(), Box<EvalAltResult>> { Err(failure("a script cannot sleep")) };
    engine
        .set_max_operations(max_operations)
        .set_max_string_size(MAX_TEXT_BYTES)
        .set_max_array_size(MAX_ELEMENTS)
        .set_max_map_size(MAX_ELEMENTS)
        .set_max_call_levels(MAX_CALL_DEPTH)
        .set_max_expr_depths(64, 64)
        .set_strict_variables(true)
        // Keeping the table of interned strings small costs more than it saves.
        .set_max_strings_interned(0)
        // The optimiser moves code about, and `Analysis` needs it as it was written.
        .set_optimization_level(rhai::OptimizationLevel::None)
        .disable_symbol("eval")
        .on_print(print)
        .on_debug(|line, _, _| print(line))
        .register_fn("sleep", move |_: i64| no_sleep())
        .register_fn("sleep", move |_: f64| no_sleep());
    engine
}

fn pattern(source: ImmutableString, whole: bool) -> Result<Arc<Pattern>, Box<EvalAltResult>> {
    PATTERNS.with_borrow_mut(|cache| {
        if let Some(pattern) = cache.get(&(source.clone(), whole)) {
            return Ok(pattern.clone());
        }
        let compiled = if whole { Pattern::whole(&source) } else { Pattern::anywhere(&source) };
        let compiled = Arc::new(compiled.map_err(|_| failure("the regular expression is not valid"))?);
        if cache.len() == MAX_CACHED_PATTERNS {
            cache.clear();
        }
        cache.insert((source, whole), compiled.clone());
        Ok(compiled)
    })
}

/// Most values need no repair, and then no copy.
fn part_of(text: &ImmutableString, part: &str) -> ImmutableString {
    if part.len() == text.len() { text.clone() } else { part.into() }
}

pub(super) fn add_text_helpers(engine: &mut Engine, calls_as_statements: HashSet<Position>) {
    let fault = |fault: pipeline_data::Fault| failure(fault.cause());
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

    // rhai's own versions of these change the text in place and return nothing, so that
    // `record.a = record.a.trim()` would store a null. These do so only where the result is not used.
    let statements = Arc::new(calls_as_statements);
    let settle = move |call: &NativeCallContext<'_>, text: &mut ImmutableString, result: ImmutableString| {
        if statements.contains(&call.call_position()) {
            *text = result.clone();
        }
        result
    };
    let (trim, truncate) = (settle.clone(), settle.clone());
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
    // rhai prefers exact argument types, so each of its versions is replaced.
    add_remove::<ImmutableString>(engine, settle.clone());
    add_remove::<char>(engine, settle.clone());
    add_replace::<ImmutableString, ImmutableString>(engine, settle.clone());
    add_replace::<ImmutableString, char>(engine, settle.clone());
    add_replace::<char, ImmutableString>(engine, settle.clone());
    add_replace::<char, char>(engine, settle);
}

/// Given a call, its text and the result: stores the result in the text if the call is a statement.
trait Settle:
    Fn(&NativeCallContext<'_>, &mut ImmutableString, ImmutableString) -> ImmutableString + Send + Sync + 'static
{
}

impl<
    F: Fn(&NativeCallContext<'_>, &mut ImmutableString, ImmutableString) -> ImmutableString
        + Send
        + Sync
        + 'static,
> Settle for F
{
}

fn add_remove<Part: ToString + Clone + Send + Sync + 'static>(engine: &mut Engine, settle: impl Settle) {
    engine.register_fn(
        "remove",
        move |call: NativeCallContext<'_>, text: &mut ImmutableString, part: Part| {
            let rest = text.replace(&part.to_string(), "").into();
            settle(&call, text, rest)
        },
    );
}

fn add_replace<Old, New>(engine: &mut Engine, settle: impl Settle)
where
    Old: ToString + Clone + Send + Sync + 'static,
    New: ToString + Clone + Send + Sync + 'static,
{
    engine.register_fn(
        "replace",
        move |call: NativeCallContext<'_>, text: &mut ImmutableString, old: Old, new: New| {
            let (old, new) = (old.to_string(), new.to_string());
            if text.matches(&old).count().saturating_mul(new.len()) > MAX_TEXT_BYTES {
                return Err(failure("the script built too large a value"));
            }
            let replaced = text.replace(&old, &new).into();
            Ok(settle(&call, text, replaced))
        },
    );
}
