//! The ways of loading a table. Each carries its own options, and declares what the engine may assume of it.

mod adoption;
mod dimension;
mod roles;
mod settings;
mod soft_delete;

use pipeline_api::{Keeps, SafeRepeats, WriteMode};
use pipeline_data::same_name;

pub use self::{
    adoption::EndStep,
    dimension::CurrentRows,
    roles::{RoleSettings, Scd1Scope},
    settings::{StrategyName, StrategySettings},
    soft_delete::{DeleteMarker, SoftDeleteSettings},
};
pub(crate) use self::{dimension::Dimension, roles::ColumnRole};
use self::{roles::Roles, soft_delete::SoftDelete};
use crate::{
    operation::{Operation, OperationChooser},
    schema::TableName,
    scope::Scope,
};

#[derive(Clone)]
pub enum Strategy {
    Insert,
    Replace {
        /// An empty table is filled commit by commit, so a chunk that is not whole is added to the table.
        stream_if_empty: bool,
        limits: LossLimits,
        /// Set if only a slice of the table is replaced.
        scope: Option<Scope>,
    },
    Update,
    Upsert,
    InsertMissing,
    Delete {
        soft_delete: Option<SoftDelete>,
    },
    Changes {
        chooser: OperationChooser,
        soft_delete: Option<SoftDelete>,
    },
    CdcHash {
        ignore_changes: Vec<String>,
    },
    DataDriven {
        chooser: OperationChooser,
        soft_delete: Option<SoftDelete>,
    },
    Diff {
        ignore_changes: Vec<String>,
        compare_with: Option<TableName>,
        /// Set if the rows whose keys the input lacks are deleted.
        delete_missing: Option<LossLimits>,
        soft_delete: Option<SoftDelete>,
    },
    Scd {
        chooser: OperationChooser,
        roles: Roles,
        /// Set if the rows whose keys the input lacks are closed.
        delete_missing: Option<LossLimits>,
    },
}

/// How much of a table a run may remove, where the strategy removes the rows that it is not given.
#[derive(Clone, Copy, Default)]
pub struct LossLimits {
    /// In percent. `None` leaves the limit to the table's size.
    pub max_delete: Option<f64>,
    /// An input without records may empty the table.
    pub allow_empty: bool,
}

impl Strategy {
    pub fn name(&self) -> StrategyName {
        match self {
            Self::Insert => StrategyName::Insert,
            Self::Replace { .. } => StrategyName::Replace,
            Self::Update => StrategyName::Update,
            Self::Upsert => StrategyName::Upsert,
            Self::InsertMissing => StrategyName::InsertMissing,
            Self::Delete { .. } => StrategyName::Delete,
            Self::Changes { .. } => StrategyName::Changes,
            Self::CdcHash { .. } => StrategyName::CdcHash,
            Self::DataDriven { .. } => StrategyName::DataDriven,
            Self::Diff { .. } => StrategyName::Diff,
            Self::Scd { .. } => StrategyName::Scd,
        }
    }

    /// The repeats that the strategy absorbs by itself, without a ledger.
    pub fn safe_repeats(&self) -> SafeRepeats {
        match self {
            Self::Insert => SafeRepeats::None,
            Self::DataDriven { .. } if self.has_rule_for(Operation::Insert) => SafeRepeats::None,
            // Input replaces only its own slice, and a run that cannot tell which rows are its own stops.
            Self::Replace { scope: Some(_), .. } => SafeRepeats::OlderInput,
            // A record's own time finds its version again. Without history there is only one.
            Self::Scd { roles, delete_missing: None, .. }
                if roles.effective_time.is_some() || !roles.keeps_history() =>
            {
                SafeRepeats::InputInOrder
            }
            // The later input may equal the other table by now, and would then not undo the older.
            Self::Diff { compare_with: Some(_), .. } => SafeRepeats::SameInput,
            Self::Replace { .. } | Self::InsertMissing | Self::Scd { .. } => SafeRepeats::SameInput,
            Self::Update
            | Self::Upsert
            | Self::Changes { .. }
            | Self::CdcHash { .. }
            | Self::DataDriven { .. }
            | Self::Diff { .. } => SafeRepeats::InputInOrder,
            Self::Delete { .. } => SafeRepeats::OlderInput,
        }
    }

    pub fn keeps(&self) -> Keeps {
        match self {
            Self::Upsert | Self::Changes { soft_delete: None, .. } => Keeps::Rows,
            Self::Changes { .. } => Keeps::History,
            Self::Scd { roles, delete_missing: None, .. } if roles.can_close() => Keeps::History,
            _ => Keeps::Log,
        }
    }

    pub fn write_mode(&self) -> WriteMode {
        if self.deletes_missing() {
            WriteMode::Replace { incremental_advice: "turn `delete_missing` off" }
        } else if self.is_replace() {
            WriteMode::Replace { incremental_advice: "use `upsert`, or give it a `scope`" }
        } else {
            WriteMode::Update
        }
    }

    /// Whether loading the same input twice does no harm.
    pub fn is_idempotent(&self) -> bool {
        self.safe_repeats() >= SafeRepeats::SameInput
    }

    /// The operation of a record for which no other was chosen.
    pub(crate) fn default_operation(&self) -> Operation {
        match self {
            Self::Insert | Self::Replace { .. } => Operation::Insert,
            Self::DataDriven { .. } if !self.is_keyed() => Operation::Insert,
            Self::Update => Operation::Update,
            Self::InsertMissing => Operation::InsertMissing,
            Self::Delete { .. } => Operation::Delete,
            _ => Operation::Upsert,
        }
    }

    /// Set if records differ in their operation.
    pub fn chooser(&self) -> Option<&OperationChooser> {
        match self {
            Self::Changes { chooser, .. } | Self::DataDriven { chooser, .. } | Self::Scd { chooser, .. } => {
                Some(chooser)
            }
            _ => None,
        }
    }

    fn has_rule_for(&self, operation: Operation) -> bool {
        self.chooser().is_some_and(|chooser| chooser.has_rule_for(operation))
    }

    /// Whether records are matched with rows by a key.
    pub fn is_keyed(&self) -> bool {
        match self {
            Self::Insert | Self::Replace { .. } => false,
            Self::DataDriven { .. } => [Operation::Update, Operation::Upsert, Operation::Delete]
                .into_iter()
                .any(|operation| self.has_rule_for(operation)),
            _ => true,
        }
    }

    /// Whether the result depends on the rows that the table has.
    pub fn reads_rows(&self) -> bool {
        self.is_keyed() || matches!(self, Self::Replace { .. })
    }

    /// Whether the records may come from a change log. The other strategies would write its deletes as rows;
    /// `insert` does so on purpose, to keep the log itself.
    pub fn accepts_change_log(&self) -> bool {
        matches!(self, Self::Insert) || self.chooser().is_some()
    }

    /// Whether every record states its operation, which may be a truncate or a change of key.
    pub fn takes_any_change(&self) -> bool {
        matches!(self.chooser(), Some(OperationChooser::Stated { is_required: true, .. }))
    }

    /// Whether records can become new rows, so that a run could fill an emptied table.
    pub(crate) fn adds_rows(&self) -> bool {
        !matches!(self, Self::Update | Self::Delete { .. })
    }

    /// Whether the whole table is replaced.
    pub fn is_replace(&self) -> bool {
        matches!(self, Self::Replace { scope: None, .. })
    }

    pub fn scope(&self) -> Option<&Scope> {
        if let Self::Replace { scope, .. } = self { scope.as_ref() } else { None }
    }

    /// Whether the strategy keeps history by the order of its records, so that a file which comes again must be known.
    pub fn versions_by_order(&self) -> bool {
        self.roles().is_some_and(|roles| roles.keeps_history() && roles.effective_time.is_none())
    }

    pub fn streams_if_empty(&self) -> bool {
        matches!(self, Self::Replace { stream_if_empty: true, .. })
    }

    pub fn deletes_missing(&self) -> bool {
        matches!(self, Self::Diff { delete_missing: Some(_), .. } | Self::Scd { delete_missing: Some(_), .. })
    }

    /// Set if the strategy removes the rows that it is not given, from the table or from a slice.
    pub fn loss_limits(&self) -> Option<LossLimits> {
        match self {
            Self::Replace { limits, .. } => Some(*limits),
            Self::Diff { delete_missing, .. } | Self::Scd { delete_missing, .. } => *delete_missing,
            _ => None,
        }
    }

    /// Whether the strategy removes all the table's rows that it is not given, by `replace` or by `delete_missing`.
    pub fn removes_other_rows(&self) -> bool {
        self.loss_limits().is_some() && self.scope().is_none()
    }

    /// Whether a run's records are delivered together at its end. A dimension that is read in full waits too, to see
    /// all the records of a key together.
    pub fn holds_back(&self, incremental: bool) -> bool {
        self.loss_limits().is_some() || (matches!(self, Self::Scd { .. }) && !incremental)
    }

    pub fn soft_delete(&self) -> Option<&SoftDelete> {
        match self {
            Self::Delete { soft_delete }
            | Self::Changes { soft_delete, .. }
            | Self::DataDriven { soft_delete, .. }
            | Self::Diff { soft_delete, .. } => soft_delete.as_ref(),
            _ => None,
        }
    }

    pub fn roles(&self) -> Option<&Roles> {
        if let Self::Scd { roles, .. } = self { Some(roles) } else { None }
    }

    /// Whether a delete or a truncate only marks rows, or closes them.
    pub fn keeps_deleted_rows(&self) -> bool {
        self.soft_delete().is_some() || self.roles().is_some()
    }

    /// The columns whose change alone is no reason to write a row.
    pub fn ignore_changes(&self) -> &[String] {
        match self {
            Self::CdcHash { ignore_changes } | Self::Diff { ignore_changes, .. } => ignore_changes,
            _ => &[],
        }
    }

    /// Whether a field only says what to do with its record, or when, and so needs no column.
    pub fn is_control_field(&self, field: &str) -> bool {
        let time = self.roles().and_then(|roles| roles.effective_time.as_ref());
        time.is_some_and(|path| same_name(path.name(), field)) || self.is_operation_field(field)
    }

    /// Whether a field holds its record's operation and nothing else.
    pub(crate) fn is_operation_field(&self, field: &str) -> bool {
        self.chooser().is_some_and(OperationChooser::reads_operation_field) && self.chooses_by(field)
    }

    /// Whether a field helps to choose the operation. Such a field is stored only if it has a column.
    pub(crate) fn chooses_by(&self, field: &str) -> bool {
        self.chooser().is_some_and(|chooser| chooser.fields().any(|name| same_name(name, field)))
    }
}
