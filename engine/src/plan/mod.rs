//! Turns a pipeline file into stages that are built, wired and checked. Nothing here connects to a server.

pub(crate) mod case_origin;
pub(crate) mod definition;
pub(crate) mod error_output;
pub(crate) mod graph;
pub(crate) mod pipeline;
pub(crate) mod planned_stage;
pub(crate) mod planner;
pub(crate) mod preconditions;
pub(crate) mod routes;
pub(crate) mod safety;
pub(crate) mod streams;
pub(crate) mod unbounded;
