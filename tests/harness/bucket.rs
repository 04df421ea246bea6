//! A fresh bucket for one test, on the S3 server that `scripts/services` starts.

use aws_sdk_s3::{
    Client,
    config::{BehaviorVersion, Credentials, Region, RequestChecksumCalculation},
};

use super::{PROGRESS_FOLDER, Sandbox, server_setting, unique_name};

pub struct Bucket {
    pub name: String,
    pub endpoint: String,
    runtime: tokio::runtime::Runtime,
    client: Client,
}

impl Bucket {
    pub fn new() -> Self {
        let endpoint = server_setting("PIPELINE_TEST_S3");
        let credentials = Credentials::new(
            server_setting("AWS_ACCESS_KEY_ID"),
            server_setting("AWS_SECRET_ACCESS_KEY"),
            None,
            None,
            "test",
        );
        let config = aws_sdk_s3::Config::builder()
            .behavior_version(BehaviorVersion::latest())
            .region(Region::new("us-east-1"))
            .credentials_provider(credentials)
            .endpoint_url(&endpoint)
            .request_checksum_calculation(RequestChecksumCalculation::WhenRequired)
            .force_path_style(true);
        let bucket = Self {
            name: unique_name(),
            endpoint,
            runtime: tokio::runtime::Runtime::new().unwrap(),
            client: Client::from_conf(config.build()),
        };
        bucket.runtime.block_on(bucket.client.create_bucket().bucket(&bucket.name).send()).unwrap();
        bucket
    }

    /// Returns a sandbox whose commands reach S3 at `endpoint`, which may be a proxy.
    pub fn sandbox(endpoint: &str) -> Sandbox {
        let keys = ["AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY"].into_iter();
        keys.fold(Sandbox::new(), |sandbox, key| sandbox.with_variable(key, &server_setting(key)))
            .with_variable("AWS_ENDPOINT_URL", endpoint)
    }

    pub fn url(&self, key: &str) -> String {
        format!("s3://{}/{key}", self.name)
    }

    pub fn put(&self, key: &str, content: impl Into<Vec<u8>>) {
        self.runtime
            .block_on(self.client.put_object().bucket(&self.name).key(key).body(content.into().into()).send())
            .unwrap();
    }

    /// Returns the contents of the objects under a prefix, in the order of their keys, without a pipeline's progress.
    pub fn read(&self, prefix: &str) -> Vec<String> {
        let page = self
            .runtime
            .block_on(self.client.list_objects_v2().bucket(&self.name).prefix(prefix).send())
            .unwrap();
        let read = |object: &aws_sdk_s3::types::Object| {
            let answer = self
                .runtime
                .block_on(self.client.get_object().bucket(&self.name).key(object.key().unwrap()).send())
                .unwrap();
            String::from_utf8(self.runtime.block_on(answer.body.collect()).unwrap().to_vec()).unwrap()
        };
        page.contents()
            .iter()
            .filter(|object| !object.key().unwrap().contains(PROGRESS_FOLDER))
            .map(read)
            .collect()
    }
}
