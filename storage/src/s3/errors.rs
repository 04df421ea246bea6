//! What the errors of S3 and of AWS's credential providers mean.

use std::error::Error;

use aws_credential_types::provider::error::CredentialsError;
use aws_sdk_s3::error::{ConnectorError, ProvideErrorMetadata, SdkError};
use pipeline_api::RunError;

use crate::runtime::{causes, root_cause};

/// Decides whether an error is transient, and what the user can do. `failed` makes the message from its cause.
pub(super) fn explain<E>(error: &SdkError<E>, failed: impl Fn(&str) -> String) -> RunError
where
    E: ProvideErrorMetadata + Error + 'static,
{
    let status = status_of(error);
    let message = failed(&match (error.code(), status) {
        (Some(code), _) => format!("{code}: {}", error.message().unwrap_or_default()),
        (None, Some(status)) => format!("HTTP status {status}"),
        (None, None) => root_cause(error),
    });
    let advice = match (error.code().unwrap_or_default(), status) {
        (_, Some(412)) => {
            return RunError::new(failed("the object was replaced meanwhile"))
                .advise("run again to read the new one");
        }
        ("InvalidObjectState", _) => {
            "the object is archived; restore it with `aws s3api restore-object`, or narrow `path` to leave it out"
        }
        (
            "InvalidAccessKeyId"
            | "SignatureDoesNotMatch"
            | "InvalidToken"
            | "InvalidTokenId"
            | "ExpiredToken",
            _,
        ) => "the AWS credentials are wrong or have expired; check or renew them",
        (_, Some(301)) => "set AWS_REGION to the bucket's region",
        (_, Some(401 | 403)) => {
            "check the rights of the AWS credentials; a bucket may also demand PIPELINE_S3_ENCRYPTION or PIPELINE_S3_REQUESTER_PAYS"
        }
        (code, Some(400..=499)) if !matches!(status, Some(408 | 429)) && code != "RequestTimeout" => {
            return RunError::new(message);
        }
        _ => return RunError::transient(message),
    };
    RunError::new(message).advise(advice)
}

/// A provider has tried again by itself if its server was busy, so only a server that is out of reach may come back.
pub(super) fn explain_credentials(error: &CredentialsError, failed: impl Fn(&str) -> String) -> RunError {
    let message = failed(&format!("there are no usable AWS credentials: {}", root_cause(error)));
    match error {
        CredentialsError::CredentialsNotLoaded(_) => RunError::new(failed("no AWS credentials were found"))
            .advise("set AWS_ACCESS_KEY_ID and AWS_SECRET_ACCESS_KEY, or set AWS_PROFILE to a profile that exists"),
        CredentialsError::ProviderTimedOut(_) => RunError::transient(message),
        _ if causes(error).any(|cause| cause.is::<ConnectorError>()) => RunError::transient(message),
        _ => RunError::new(message).advise("check the profile, and the trust policy of any role; for single sign-on, run `aws sso login`"),
    }
}

pub(super) fn status_of<E>(error: &SdkError<E>) -> Option<u16> {
    error.raw_response().map(|response| response.status().as_u16())
}
