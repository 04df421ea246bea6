//! `pipeline ui`

use std::path::PathBuf;

use clap::Args;
use pipeline_api::Stop;

use super::{Failure, print};
use crate::{
    arguments::Context,
    console::{Folder, Server},
    signals,
    state::StateFlags,
};

#[derive(Args)]
pub struct Ui {
    /// A pipeline file, or a folder of them
    #[arg(default_value = ".", value_name = "FILE|DIR")]
    path: PathBuf,
    #[command(flatten)]
    context: Context,
    #[command(flatten)]
    state: StateFlags,
    /// The port to listen on, at 127.0.0.1 [default: any that is free]
    #[arg(long)]
    port: Option<u16>,
}

impl Ui {
    pub fn execute(self) -> Result<(), Failure> {
        let (folder, stop) = (Folder::new(&self.path).map_err(Failure::usage)?, Stop::default());
        let invocation = self.context.invocation(stop.clone())?;
        let server = Server::bind(self.port, folder, invocation, self.state.of_pipeline()?)?;
        signals::watch(stop)?;
        let environment = self.context.environment;
        print(format!("The console for {environment} is at {}\nCtrl-C ends it.\n", server.link()))?;
        Ok(server.serve()?)
    }
}
