//! The checks that ask the database whether a run may write to a table, or delete from it.

mod cascades;
mod conventions;
mod copy_of;
mod delete_scope;
mod table;

pub(super) use self::{
    cascades::Cascades,
    conventions::adopt_conventions,
    copy_of::{CopyOf, emptied},
    delete_scope::DeleteScope,
    table::{check_key_spelling, check_nothing_is_lost, resolve_table},
};
