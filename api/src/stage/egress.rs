//! What a stage declares if it sends values out of the process. The engine checks their sensitive tags first.

use pipeline_data::FieldPath;
use pipeline_expression::Template;

use crate::Environment;

/// When a system outside the process may be sent values that carry a sensitive tag.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Clearance {
    /// The system is marked as not production.
    Never,
    /// Only under `--env PROD`. This is the right choice unless the pipeline file says more about the system.
    InProduction,
    /// The system is a production source, which holds such values already.
    Always,
}

impl Clearance {
    pub fn allows_sensitive_values(self, environment: Environment) -> bool {
        self == Self::Always || (self == Self::InProduction && environment.is_production())
    }
}

#[derive(Clone)]
pub enum SentValues {
    /// Every field of each record, and the results of these expressions.
    Records { expressions: Vec<Template> },
    /// Only these fields, and the results of these expressions.
    Only { fields: Vec<FieldPath>, expressions: Vec<Template> },
}

/// Before each batch, the engine fails the run if a value that the stage would send is tagged and not cleared.
/// The stage then never sees the batch.
#[derive(Clone)]
pub struct Egress {
    pub values: SentValues,
    pub clearance: Clearance,
}
