//! What a run needs of a server, and only an administrator can give it.

/// A right or a setting that a server lacks.
#[derive(Clone, Debug, PartialEq)]
pub struct Prerequisite {
    /// The server, without any secret.
    pub server: String,
    /// What the stage needs it for, or what is wrong.
    pub reason: String,
    pub remedy: Remedy,
    /// The run can do without it, with a weaker guarantee.
    pub is_optional: bool,
}

#[derive(Clone, Debug, PartialEq)]
pub enum Remedy {
    /// SQL, without its `;`.
    Statement(String),
    /// Words, for what no statement can mend or a person must decide.
    Advice(String),
}
