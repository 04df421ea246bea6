//! A fresh folder for one test, on one of the servers of files that `scripts/services start --all` starts.

use std::{fs, os::unix::fs::PermissionsExt, path::PathBuf, process::Command};

use super::{Finished, Sandbox, repository, server_setting, unique_name};

pub struct Place {
    /// The folder's URL, with its `/`.
    pub root: String,
    pub variables: Vec<(&'static str, String)>,
    /// Where the server keeps the folder, unless it keeps objects.
    folder: Option<PathBuf>,
}

/// The servers run as another user.
fn make_open_folder(folder: &std::path::Path) {
    if !folder.exists() {
        make_open_folder(folder.parent().unwrap());
        fs::create_dir(folder).unwrap();
        fs::set_permissions(folder, fs::Permissions::from_mode(0o777)).unwrap();
    }
}

impl Place {
    /// `server` names the variable that has the server's URL. `variables` are each set to the value of another.
    pub fn on(server: &str, variables: &[(&'static str, &str)]) -> Self {
        let name = unique_name();
        let folder = PathBuf::from(server_setting("PIPELINE_TEST_FILES")).join(&name);
        make_open_folder(&folder.join("out"));
        let variables = variables.iter().map(|(name, from)| (*name, server_setting(from))).collect();
        Self { root: format!("{}{name}/", server_setting(server)), variables, folder: Some(folder) }
    }

    fn over_ssh(server: &str, login: (&'static str, &str)) -> Self {
        Self::on(
            server,
            &[login, ("PATH", "PATH"), ("PIPELINE_SFTP_KNOWN_HOSTS", "PIPELINE_TEST_KNOWN_HOSTS")],
        )
    }

    pub fn sftp() -> Self {
        Self::over_ssh("PIPELINE_TEST_SFTP", ("PIPELINE_SFTP_KEY", "PIPELINE_TEST_SSH_KEY"))
    }

    pub fn sftp_by_password() -> Self {
        Self::over_ssh("PIPELINE_TEST_SFTP_BY_PASSWORD", ("PIPELINE_SFTP_PASSWORD", "PIPELINE_TEST_PASSWORD"))
    }

    pub fn ftp() -> Self {
        Self::on("PIPELINE_TEST_FTP", &[("PIPELINE_FTP_PASSWORD", "PIPELINE_TEST_PASSWORD")])
    }

    pub fn ftps() -> Self {
        Self::on(
            "PIPELINE_TEST_FTPS",
            &[("PIPELINE_FTP_PASSWORD", "PIPELINE_TEST_PASSWORD"), ("SSL_CERT_FILE", "PIPELINE_TEST_CA")],
        )
    }

    pub fn https() -> Self {
        Self::on("PIPELINE_TEST_HTTPS", &[("SSL_CERT_FILE", "PIPELINE_TEST_CA")])
    }

    fn in_bucket(bucket: &str, name: &'static str, server: &str) -> Self {
        let variables =
            vec![(name, server_setting(server)), ("SSL_CERT_FILE", server_setting("PIPELINE_TEST_CA"))];
        Self { root: format!("{bucket}/{}/", unique_name()), variables, folder: None }
    }

    pub fn azure() -> Self {
        Self::in_bucket("az://files", "AZURE_STORAGE_CONNECTION_STRING", "PIPELINE_TEST_AZURE")
    }

    pub fn gcs() -> Self {
        Self::in_bucket("gs://files", "STORAGE_EMULATOR_HOST", "PIPELINE_TEST_GCS")
    }

    pub fn sandbox(&self) -> Sandbox {
        self.variables
            .iter()
            .fold(Sandbox::new(), |sandbox, (name, value)| sandbox.with_variable(name, value))
    }

    pub fn url(&self, name: &str) -> String {
        format!("{}{name}", self.root)
    }

    /// Where the server keeps a file.
    pub fn path(&self, name: &str) -> PathBuf {
        self.folder.as_ref().unwrap().join(name)
    }

    fn with_cloud_client(&self, action: &str, name: &str, file: &std::path::Path) {
        let mut client = Command::new(server_setting("PIPELINE_TEST_CLOUD_PYTHON"));
        client.env_clear().envs(self.variables.iter().cloned());
        client.args([&repository("tests/cloud_clients.py"), action, &self.url(name)]).arg(file);
        Finished::without_report(client.output().unwrap()).succeeds();
    }

    /// Makes a file by other means than ours.
    pub fn put(&self, name: &str, content: impl AsRef<[u8]>) {
        if self.folder.is_some() {
            make_open_folder(self.path(name).parent().unwrap());
            return fs::write(self.path(name), content).unwrap();
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        fs::write(&file, content).unwrap();
        self.with_cloud_client("put", name, file.path());
    }

    /// Reads a file by other means than ours.
    pub fn get(&self, name: &str) -> Vec<u8> {
        if self.folder.is_some() {
            return fs::read(self.path(name)).unwrap();
        }
        let file = tempfile::NamedTempFile::new().unwrap();
        self.with_cloud_client("get", name, file.path());
        fs::read(&file).unwrap()
    }
}
