//! What is secret. A setting declares it with the type [`Secret`] or [`ConnectionRef`]. For text that has no type, such
//! as a parameter or another product's export, a detector goes by the value's name and by the text around the secret.

mod names;
mod text;
mod types;

pub use names::{NameKind, is_secret_name};
pub use text::{TextKind, find_secrets, looks_like_connection};
pub use types::{ConnectionRef, Secret};
