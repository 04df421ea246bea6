//! The web console: a server on loopback, and the page in `page/`. `docs/console.md` says what it guards.
//!
//! The page holds the draft, and sends it whole with each request. The server reads the saved file anew each time.
//! The console knows stages only through the catalog that it is given, and through their schemas.

mod actions;
mod draft;
mod error;
mod figures;
mod folder;
mod groups;
mod http;
mod open_file;
mod redaction;
mod runs;
mod schemas;
mod session;

pub use folder::Folder;
pub use http::Server;
pub use session::Session;
