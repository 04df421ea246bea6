//! Any script is cut into statements, in the syntax of any database.

#![no_main]

libfuzzer_sys::fuzz_target!(|script: &str| pipeline_connectors::fuzzing::script(script));
