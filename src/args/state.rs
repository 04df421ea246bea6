//! `--state` and `--spool`: where a run keeps its progress, and where it keeps output that is not yet delivered.

use std::{
    path::{Path, PathBuf},
    sync::Arc,
};

use clap::Args;
use parking_lot::Mutex;
use pipeline_api::{Location, Network, StoragePrefix};
use pipeline_engine::State;
use pipeline_jobs::Runnable;
use serde::{Deserialize, Serialize};

use super::path::absolute;
use crate::failure::Failure;

const DEFAULT_FOLDER: &str = ".pipeline";

#[derive(Args, Clone, Serialize, Deserialize)]
pub struct StateArgs {
    /// What holds progress: a folder, or a postgres:// database that several hosts share [default: .pipeline]
    #[arg(long, env = "PIPELINE_STATE", value_name = "DIR|URL", hide_env_values = true)]
    state: Option<PathBuf>,
    /// With a database as --state, what holds output until it is delivered: a folder, or s3://bucket/prefix [default: .pipeline]
    #[arg(long, env = "PIPELINE_SPOOL", value_name = "DIR|URL")]
    spool: Option<PathBuf>,
}

fn url(place: &Option<PathBuf>) -> Option<&str> {
    place.as_deref().and_then(Path::to_str).filter(|text| Location::parse(*text).scheme().is_some())
}

impl StateArgs {
    /// The default folder lies in a job's own directory, if it has one.
    pub fn of(&self, runnable: &Runnable) -> Result<State, Failure> {
        match runnable {
            Runnable::Job(job) if let Some(directory) = job.directory() => self.with_home(directory),
            _ => self.of_pipeline(),
        }
    }

    pub fn of_pipeline(&self) -> Result<State, Failure> {
        self.with_home(Path::new(""))
    }

    /// `home` is the directory in which the default folder lies.
    pub fn with_home(&self, home: &Path) -> Result<State, Failure> {
        let folder =
            |given: Option<&PathBuf>| given.map_or(Ok(home.join(DEFAULT_FOLDER)), |folder| absolute(folder));
        let Some(database) = self.database() else {
            return match self.spool {
                Some(_) => Err(Failure::usage(
                    "--spool needs --state postgres://...; a state folder holds its own spool",
                )),
                None => folder(self.state.as_ref()).map(State::in_folder),
            };
        };
        let server = pipeline_connectors::state_server(database)
            .map_err(|cause| Failure::usage(format!("--state: {cause}")))?;
        let mirror = url(&self.spool).map(bucket).transpose()?;
        let folder = folder(if mirror.is_some() { None } else { self.spool.as_ref() })?;
        Ok(State { folder, server: Some(Arc::new(Mutex::new(server))), mirror })
    }

    /// The URL of the state database, if there is one. It may hold a password.
    pub fn database(&self) -> Option<&str> {
        url(&self.state)
    }

    /// Whether other hosts can reach both the state and the spool. A spool folder is assumed to be one that they all
    /// mount.
    pub fn is_shared(&self) -> bool {
        self.database().is_some() && self.spool.is_some()
    }

    /// The same places with absolute paths, for a process that starts in another directory.
    pub fn anchored(&self) -> Result<Self, Failure> {
        let anchor = |place: &Option<PathBuf>| match (url(place), place) {
            (Some(url), _) => Ok(url.into()),
            (None, folder) => absolute(folder.as_deref().unwrap_or(DEFAULT_FOLDER.as_ref())),
        };
        Ok(Self {
            state: Some(anchor(&self.state)?),
            spool: self.database().map(|_| anchor(&self.spool)).transpose()?,
        })
    }
}

fn bucket(url: &str) -> Result<StoragePrefix, Failure> {
    if !pipeline_storage::has_storage_scheme(url) {
        return Err(Failure::usage("--spool takes a folder, or s3://bucket/prefix"));
    }
    let folder = format!("{}/", url.trim_end_matches('/'));
    StoragePrefix::new(&folder, &Network::default(), pipeline_storage::for_location)
        .map_err(|cause| Failure::usage(format!("--spool: {cause}")))
}
