//! The settings for which AWS has no variable of its own.

use aws_sdk_s3::types::ServerSideEncryption;

use crate::runtime::variable;

#[derive(Clone)]
pub(super) struct Settings {
    /// Each of these two is sent with every upload and copy, for a bucket whose policy demands it.
    pub encryption: Option<ServerSideEncryption>,
    pub kms_key: Option<String>,
    pub requester_pays: bool,
    /// `None` puts the bucket in the path if there is an endpoint, and otherwise in the host's name.
    pub has_path_style: Option<bool>,
}

fn choice(name: &str, choices: &[&'static str]) -> Result<Option<&'static str>, String> {
    let chosen = |value: String| choices.iter().copied().find(|choice| choice.eq_ignore_ascii_case(&value));
    let unknown = || format!("the variable {name} must be one of {}", choices.join(", "));
    variable(name).map(|value| chosen(value).ok_or_else(unknown)).transpose()
}

impl Settings {
    pub(super) fn from_environment() -> Result<Self, String> {
        let kms_key = variable("PIPELINE_S3_KMS_KEY");
        let encryption =
            match (choice("PIPELINE_S3_ENCRYPTION", &["AES256", "aws:kms", "aws:kms:dsse"])?, &kms_key) {
                (Some("AES256"), Some(_)) => {
                    return Err("PIPELINE_S3_KMS_KEY needs PIPELINE_S3_ENCRYPTION=aws:kms".into());
                }
                (None, Some(_)) => Some("aws:kms"),
                (chosen, _) => chosen,
            };
        Ok(Self {
            encryption: encryption.map(Into::into),
            kms_key,
            requester_pays: choice("PIPELINE_S3_REQUESTER_PAYS", &["true", "false"])? == Some("true"),
            has_path_style: choice("PIPELINE_S3_ADDRESSING_STYLE", &["path", "virtual"])?
                .map(|style| style == "path"),
        })
    }
}
