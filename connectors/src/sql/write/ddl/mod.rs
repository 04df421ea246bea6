//! Creates and alters tables. Where DDL cannot be rolled back, it runs before the delivery's transaction begins.

mod generated;
mod hash_table;
mod migration;
mod table;
mod times_table;

pub(super) use self::{
    hash_table::{clear_hash_table, create_hash_table, find_hash_table},
    migration::{migrate, note_layout},
    table::{add_new_fields, check_names, create_table},
    times_table::{create_times_table, find_times_table},
};
