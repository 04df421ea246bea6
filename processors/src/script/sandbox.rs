//! The rhai engine that scripts run in, and its limits.

use std::cell::RefCell;

use pipeline_expression::MAX_TEXT_BYTES;
use rhai::{Engine, EvalAltResult};

use super::error::script_error;

const MAX_ELEMENTS: usize = 1_000_000;
const MAX_CALL_DEPTH: usize = 64;
const MAX_PRINTED_LINES: usize = 100;

thread_local! {
    /// Printed lines are held until the script ends, when it is known whether the script read a sensitive field.
    static PRINTED: RefCell<Vec<String>> = const { RefCell::new(Vec::new()) };
}

pub(super) fn take_printed() -> Vec<String> {
    PRINTED.take()
}

fn print(line: &str) {
    PRINTED.with_borrow_mut(|lines| {
        if lines.len() < MAX_PRINTED_LINES {
            lines.push(line.to_owned());
        }
    });
}

/// Scripts cannot reach a file or the network, because rhai is built without its modules (`no_module`).
pub(super) fn engine(max_operations: u64) -> Engine {
    let mut engine = Engine::new();
    let no_sleep = || -> Result<(), Box<EvalAltResult>> { Err(script_error("a script cannot sleep")) };
    engine
        .set_max_operations(max_operations)
        .set_max_string_size(MAX_TEXT_BYTES)
        .set_max_array_size(MAX_ELEMENTS)
        .set_max_map_size(MAX_ELEMENTS)
        .set_max_call_levels(MAX_CALL_DEPTH)
        .set_max_expr_depths(64, 64)
        .set_strict_variables(true)
        // Interning is off, since evicting strings from its table takes more time than interning saves.
        .set_max_strings_interned(0)
        // The optimiser rearranges code, and `Analysis` needs the code as it was written.
        .set_optimization_level(rhai::OptimizationLevel::None)
        .disable_symbol("eval")
        .on_print(print)
        .on_debug(|line, _, _| print(line))
        .register_fn("sleep", move |_: i64| no_sleep())
        .register_fn("sleep", move |_: f64| no_sleep());
    engine
}
