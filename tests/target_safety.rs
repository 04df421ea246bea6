//! A run never destroys what it wasn't given, and a table remembers how it was masked.

mod cascades;
mod durability;
mod empty_input;
mod masked_tables;
mod sources;

use crate::harness::{database::Database, *};

/// Makes the table `people` with so many rows, whose addresses end in `@real.example`.
fn people(db: &Database, rows: usize) {
    let values: Vec<String> =
        (1..=rows).map(|id| format!("({id}, 'u{id}@real.example', 'note {id}', {id})")).collect();
    db.execute(&format!(
        "CREATE TABLE people (id integer PRIMARY KEY, email varchar(80), note varchar(80), stamp integer);
         INSERT INTO people VALUES {}",
        values.join(", ")
    ));
}

fn real_addresses(db: &Database) -> usize {
    db.count("people WHERE email LIKE '%@real.example'")
}

/// Runs in the source's folder, with the usual mask key.
fn copy(from: &Database, to: &Database, flags: &[&str]) -> Finished {
    from.sandbox.subcommand_with_key(&[&["copy", from.connection(), to.connection()], flags].concat())
}

/// The shared server has few slots.
fn drop_slots(db: &Database) {
    if db.kind == crate::harness::database::Kind::Postgres {
        db.execute("SELECT pg_drop_replication_slot(slot_name) FROM pg_replication_slots WHERE database = current_database()");
    }
}
