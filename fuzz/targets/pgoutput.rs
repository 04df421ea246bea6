//! Any messages of PostgreSQL's change log are decoded or refused.

#![no_main]

use libfuzzer_sys::fuzz_target;
use pipeline_connectors::fuzzing;

/// The description of the table 0, with one column of the type `kind`.
fn relation(kind: u16, modifier: i32) -> Vec<u8> {
    [b"R\0\0\0\0s\0t\0d\0\x01\x01c\0", &u32::from(kind).to_be_bytes()[..], &modifier.to_be_bytes()].concat()
}

fn insert(value: &[u8]) -> Vec<u8> {
    [b"I\0\0\0\0N\0\x01t", &(value.len() as u32).to_be_bytes()[..], value].concat()
}

// Two sound messages come first, so that any text is met as a value of any type.
fuzz_target!(|input: (u16, i32, &[u8], Vec<&[u8]>)| {
    let (kind, modifier, value, messages) = input;
    let sound = [relation(kind % 4096, modifier), insert(value)];
    fuzzing::pgoutput(sound.iter().map(Vec::as_slice).chain(messages));
});
