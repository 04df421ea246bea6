//! Where files live: a local disk, S3, or the standard streams.

mod local;
mod s3;
mod standard;

use std::sync::Arc;

use pipeline_api::{Network, Storage};

pub use self::local::{absolute, create_folder, sync_folder, version_of};

/// The path of standard input, or of standard output.
pub const STANDARD: &str = "-";

pub fn is_s3(location: &str) -> bool {
    location.starts_with("s3://")
}

pub fn for_location(location: &str, network: &Network) -> Result<Arc<dyn Storage>, String> {
    match location.split_once("://") {
        _ if location.is_empty() => Err("the path is empty".into()),
        None if location == STANDARD => Ok(Arc::new(standard::Standard)),
        None => Ok(Arc::new(local::Local)),
        Some(("s3", rest)) if !rest.is_empty() && !rest.starts_with('/') => {
            Ok(Arc::new(s3::S3::new(network.clone())))
        }
        Some(_) => Err("a path is on a local disk, or looks like s3://bucket/key".into()),
    }
}
