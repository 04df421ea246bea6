//! The Amazon S3 origin and destination.

use serde_json::json;

use super::{Chain, as_folder, files};
use crate::{
    Obstacle,
    context::StageContext,
    settings::{Settings, no_counterpart},
};

/// `s3://bucket/prefix/`
fn folder(bucket: &str, prefix: Option<String>) -> String {
    let prefix = prefix.map(|prefix| prefix.trim_matches('/').to_owned()).unwrap_or_default();
    as_folder(&format!("s3://{bucket}/{prefix}"))
}

/// The bucket's name. Its endpoint and keys are not settings of a pipeline file, so the report says where they go.
fn bucket(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Result<String, Obstacle> {
    settings.require_default("s3Config.delimiter", "/")?;
    // Dropping the encryption settings would leave objects unreadable, or less well protected than they were.
    settings.require_default("useCustomerSSEKey", "false")?;
    if settings.flag("useSSE", false)? {
        settings.require_default("encryption", "S3")?;
        context.note("it doesn't ask for encryption; the bucket's own default applies");
    }
    let (region, endpoint) = (settings.text("region"), settings.text("endpoint"));
    let place = match (region.as_deref(), endpoint) {
        (Some("OTHER"), Some(endpoint)) => format!("; set AWS_ENDPOINT_URL to {endpoint}"),
        (Some(region), _) if region.contains("${") => format!("; set AWS_REGION to {region}"),
        (Some(region), _) => format!("; set AWS_REGION to {}", region.to_lowercase().replace('_', "-")),
        (None, _) => String::new(),
    };
    context.note(format!(
        "credentials come from AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or a profile{place}"
    ));
    settings.ignore(&["credentialMode", "awsAccessKeyId", "awsSecretAccessKey", "usePathAddressModel"]);
    settings.ignore_where(|name| name.contains("sseConfig."));
    if settings.peek("isAssumeRole").is_none_or(|flag| flag == "false") {
        settings.ignore(&["roleARN", "roleSessionName", "sessionDuration", "setSessionTags"]);
    }
    settings.text("bucketTemplate").map_or_else(|| settings.needed("bucket"), Ok)
}

pub(super) fn origin(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let bucket = bucket(settings, context)?;
    let prefix = settings.text("commonPrefix").or_else(|| settings.text("folder"));
    let pattern = settings.text("filePattern").map_or_else(|| settings.needed("prefixPattern"), Ok)?;
    files::is_by_time("objectOrdering", settings, context)?;
    // The attributes that this setting adds are reported where an expression reads one.
    settings.ignore(&["enableMetaData"]);
    let option = "postProcessingConfig.archivingOption";
    let (other_bucket, archive) = (settings.text("postProcessBucket"), settings.text("postProcessPrefix"));
    let how = settings.choice(option, "MOVE_TO_PREFIX")?;
    let afterwards = match (settings.choice("postProcessing", "NONE")?.as_str(), how.as_str(), other_bucket) {
        ("NONE", ..) => json!({}),
        ("DELETE", ..) => json!({"after": "delete"}),
        ("ARCHIVE", "MOVE_TO_PREFIX" | "MOVE_TO_DIRECTORY", _) => {
            json!({"archive": folder(&bucket, archive)})
        }
        ("ARCHIVE", "MOVE_TO_BUCKET", Some(bucket)) => json!({"archive": folder(&bucket, archive)}),
        _ => return Err(no_counterpart("archivingOption", &how)),
    };
    files::origin(folder(&bucket, prefix) + pattern.trim_start_matches('/'), afterwards, settings, context)
}

pub(crate) fn destination_folder(
    settings: &Settings<'_>,
    context: &mut StageContext<'_>,
) -> Result<String, Obstacle> {
    let common = folder(&bucket(settings, context)?, settings.text("commonPrefix"));
    Ok(as_folder(&(common + settings.text("partitionTemplate").unwrap_or_default().trim_start_matches('/'))))
}

pub(super) fn destination(settings: &Settings<'_>, context: &mut StageContext<'_>) -> Chain {
    let more = json!({"compression": settings.flag("compress", false)?.then_some("gzip")});
    files::destination(&destination_folder(settings, context)?, "timeDriverTemplate", more, settings, context)
}
