//! Tables without SQL: their schemas, and how records become their rows.

pub mod bounds;
pub mod schema;
pub mod special_values;
